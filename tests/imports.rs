//! Imports in `src/` run down the layers, and the modules of one folder form no cycle.
//!
//! An import is any path that leads to another module, in a `use`, in code or in a macro. It counts
//! against each module that it names, and against the one that defines the item, however many `use`
//! items lie between.

use proc_macro2::{Spacing, TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use syn::visit::{self, Visit};
use syn::{Item, UseTree};

/// Highest first. The modules of one layer may not import each other.
const LAYERS: &[&[&str]] = &[
    &["ompi"],
    &["coll", "matching", "shmem", "window"],
    &["engine"],
    &["ring"],
    &["tcp", "uct"],
    &["lane"],
    &["proto"],
    &["mem"],
];

/// The segments of a path. That of a module starts below the crate's root.
type Path = Vec<String>;

fn child(module: &[String], name: &str) -> Path {
    [module, &[name.to_owned()]].concat()
}

/// What one module says, with its paths as they are written.
#[derive(Default)]
struct Module {
    file: String,
    defined: BTreeSet<String>,
    /// The names that its `use` items bind. `cfg` can give one name several meanings.
    bound: BTreeMap<String, Vec<Path>>,
    globs: Vec<Path>,
    paths: BTreeSet<Path>,
    /// Its `mod` items, each with its body unless that is in a file.
    children: Vec<(String, Option<Vec<Item>>)>,
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                return self.add_use(&child(prefix, &step.ident.to_string()), &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(prefix, tree));
            }
            UseTree::Glob(_) => {
                self.paths.insert(prefix.to_vec());
                return self.globs.push(prefix.to_vec());
            }
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        let path = if name == "self" { prefix.to_vec() } else { child(prefix, &name.to_string()) };
        let alias = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.paths.insert(path.clone());
        self.bound.entry(alias).or_default().push(path);
    }

    /// One word alone matters only if a glob may have brought it in, and then a capital tells it
    /// from a variable.
    fn add_inline(&mut self, path: Path) {
        if path.len() > 1 || path.iter().any(|word| word.starts_with(char::is_uppercase)) {
            self.paths.insert(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let body = item.content.as_ref().map(|(_, items)| items.clone());
        self.children.push((item.ident.to_string(), body));
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if item.leading_colon.is_none() {
            self.add_use(&[], &item.tree);
        }
    }

    /// `pub(in crate::engine)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.add_inline(
                path.segments.iter().map(|segment| segment.ident.to_string()).collect(),
            );
        }
        visit::visit_path(self, path);
    }

    /// A word that is called is no variable either.
    fn visit_expr_call(&mut self, call: &syn::ExprCall) {
        if let syn::Expr::Path(function) = &*call.func {
            self.paths.extend(function.path.get_ident().map(|name| vec![name.to_string()]));
        }
        visit::visit_expr_call(self, call);
    }

    /// A macro's tokens have no grammar, so a path there is any run of words joined by `::`.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let (mut path, mut colons) = (Path::new(), 0);
        for token in tokens.clone() {
            match &token {
                TokenTree::Punct(mark)
                    if mark.as_char() == ':'
                        && (colons == 1 || mark.spacing() == Spacing::Joint) =>
                {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(word) if colons == 2 => path.push(word.to_string()),
                TokenTree::Group(group) if colons == 2 => match syn::parse2(token.clone().into()) {
                    Ok(tree) => self.add_use(&std::mem::take(&mut path), &tree),
                    Err(_) => self.visit_token_stream(&group.stream()),
                },
                _ => {
                    self.add_inline(std::mem::take(&mut path));
                    match &token {
                        TokenTree::Ident(word) => path.push(word.to_string()),
                        TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                        _ => {}
                    }
                }
            }
            colons = 0;
        }
        self.add_inline(path);
    }
}

fn name_of(item: &Item) -> Option<&syn::Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}

/// Gives the text of a file, by its name within `src/`.
type Read<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Where a path leads.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Module(Path),
    ItemOf(Path),
}

#[derive(Default)]
struct Crate(BTreeMap<Path, Module>);

impl Crate {
    fn load_file(&mut self, read: Read, path: Path, files: &[String]) {
        let found = files.iter().find_map(|file| Some((file, read(file)?)));
        let (file, text) = found.unwrap_or_else(|| panic!("none of {files:?} exists"));
        let parsed = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file}: {error}"));
        self.load(read, path, file, &parsed.items);
    }

    fn load(&mut self, read: Read, path: Path, file: &str, items: &[Item]) {
        let defined = items.iter().filter_map(name_of).map(ToString::to_string).collect();
        let mut module = Module { file: file.to_owned(), defined, ..Module::default() };
        items.iter().for_each(|item| module.visit_item(item));
        for (name, body) in &module.children {
            let path = child(&path, name);
            let stem = path.join("/");
            match body {
                Some(items) => self.load(read, path, file, items),
                None => {
                    self.load_file(read, path, &[format!("{stem}.rs"), format!("{stem}/mod.rs")])
                }
            }
        }
        self.0.insert(path, module);
    }

    /// Empty if `path` leaves the crate. `open` holds the look-ups under way, since globs can loop.
    fn resolve(&self, from: &[String], path: &[String], open: &mut Vec<Path>) -> Vec<Target> {
        let mut targets = vec![Target::Module(from.to_vec())];
        for (index, name) in path.iter().enumerate() {
            let step = |target| match (target, name.as_str()) {
                (Target::Module(_), "crate") => vec![Target::Module(Path::new())],
                (Target::Module(mut module), "super") => {
                    module.pop();
                    vec![Target::Module(module)]
                }
                (Target::Module(module), _) if name != "self" => {
                    let mut found = self.look_up(&module, name, open);
                    // What is not found is an item that a macro defines, or one from another crate.
                    if found.is_empty() && index > 0 {
                        found.push(Target::ItemOf(module));
                    }
                    // `a::b::c` goes through the module `b`, even if a function has that name too.
                    if index + 1 < path.len() && matches!(found.first(), Some(Target::Module(_))) {
                        found.retain(|target| matches!(target, Target::Module(_)));
                    }
                    found
                }
                (target, _) => vec![target],
            };
            targets = targets.into_iter().flat_map(step).collect();
        }
        targets
    }

    /// The meanings of `name` in `module`, modules first.
    fn look_up(&self, module: &[String], name: &str, open: &mut Vec<Path>) -> Vec<Target> {
        let (this, full) = (&self.0[module], child(module, name));
        let mut found = BTreeSet::new();
        if self.0.contains_key(&full) {
            found.insert(Target::Module(full.clone()));
        }
        if this.defined.contains(name) {
            found.insert(Target::ItemOf(module.to_vec()));
        }
        if !open.contains(&full) {
            open.push(full);
            for path in this.bound.get(name).into_iter().flatten() {
                found.extend(self.resolve(module, path, open));
            }
            if found.is_empty() && !this.bound.contains_key(name) {
                for glob in &this.globs {
                    for target in self.resolve(module, glob, open) {
                        if let Target::Module(source) = target {
                            found.extend(self.look_up(&source, name, open));
                        }
                    }
                }
            }
            open.pop();
        }
        found.into_iter().collect()
    }

    /// For each module, the siblings that it or anything within it imports, with one such import.
    fn sibling_imports(&self) -> Imports {
        let mut imports = Imports::new();
        for (from, module) in &self.0 {
            // Words alone come last, since they make the least telling examples.
            let (words, longer): (Vec<_>, _) =
                module.paths.iter().partition(|path| path.len() == 1);
            for path in longer.into_iter().chain(words) {
                let resolve = |len| self.resolve(from, &path[..len], &mut Vec::new());
                let passed = (1..path.len()).flat_map(resolve);
                let passed = passed.filter(|target| matches!(target, Target::Module(_)));
                for target in passed.chain(resolve(path.len())) {
                    let (Target::Module(to) | Target::ItemOf(to)) = target;
                    // There is no fork between a module and one that holds it.
                    if let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b) {
                        let siblings = imports.entry(from[..=fork].join("::")).or_default();
                        let example = format!("{} in src/{}", path.join("::"), module.file);
                        siblings.entry(to[..=fork].join("::")).or_insert(example);
                    }
                }
            }
        }
        imports
    }
}

type Imports = BTreeMap<String, BTreeMap<String, String>>;

/// The shortest chain of imports that leads from `start` back to it.
fn cycle_through<'a>(imports: &'a Imports, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut chains, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(chain) = chains.pop_front() {
        for next in imports.get(chain[chain.len() - 1]).into_iter().flat_map(BTreeMap::keys) {
            let longer = [&chain[..], &[next.as_str()]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                chains.push_back(longer);
            }
        }
    }
    None
}

fn violations(read: Read, layers: &[&[&str]]) -> Vec<String> {
    let mut tree = Crate::default();
    tree.load_file(read, Path::new(), &["lib.rs".to_owned()]);
    let imports = tree.sibling_imports();
    let depth = |module: &str| layers.iter().position(|layer| layer.contains(&module));
    let mut found = Vec::new();

    for (module, _) in &tree.0[&Path::new()].children {
        let Some(own) = depth(module) else {
            found.push(format!("{module} is in no layer"));
            continue;
        };
        for (other, example) in imports.get(module).into_iter().flatten() {
            if depth(other).is_some_and(|theirs| theirs <= own) {
                found.push(format!("{module} imports {other}, which is not below it: {example}"));
            }
        }
    }

    let mut named = BTreeSet::new();
    // Layers leave no room for a cycle at the top.
    for start in imports.keys().filter(|module| module.contains("::")) {
        if named.contains(start.as_str()) {
            continue;
        }
        if let Some(cycle) = cycle_through(&imports, start) {
            let steps: Vec<_> = cycle.windows(2).map(|step| &*imports[step[0]][step[1]]).collect();
            found.push(format!("cycle {}: {}", cycle.join(" -> "), steps.join(", ")));
            named.extend(cycle);
        }
    }
    found
}

#[test]
fn imports_run_downward_and_form_no_cycle() {
    let found = violations(&|file| fs::read_to_string(format!("src/{file}")).ok(), LAYERS);
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

/// The violations of a made-up crate with the layers `top`, then `left` and `right`, then `low`.
fn check(files: &[(&str, &str)]) -> Vec<String> {
    let read = |name: &str| files.iter().find(|file| file.0 == name).map(|file| file.1.to_owned());
    violations(&read, &[&["top"], &["left", "right"], &["low"]])
}

/// Those of a folder `top` in which `b` imports `a`.
fn check_folder(mod_rs: &str, a: &str) -> Vec<String> {
    check(&[
        ("lib.rs", "mod top;"),
        ("top/mod.rs", &format!("mod a; mod b; pub struct Own; {mod_rs}")),
        ("top/a.rs", &format!("pub struct A; {a}")),
        ("top/b/mod.rs", "mod inner; pub use inner::*; pub struct B; pub fn b() {}"),
        ("top/b/inner.rs", "use super::super::a::A; pub struct Inner;"),
    ])
}

#[test]
fn downward_imports_pass() {
    let root = "mod top { use crate::{left::L, right, low::*}; }
        mod left { pub struct L(crate::low::Low); } mod right {} mod low { pub struct Low; }";
    assert_eq!(check(&[("lib.rs", root)]), [""; 0]);
}

#[test]
fn upward_and_sideways_imports_are_named() {
    let files = [
        ("lib.rs", "mod top {} mod left; mod right {} mod low; pub use top::Top;"),
        ("left.rs", "fn f() { super::right::g() }"),
        ("low/mod.rs", "mod deep;"),
        ("low/deep.rs", "use crate::Top;"),
    ];
    let expected = [
        "left imports right, which is not below it: super::right::g in src/left.rs",
        "low imports top, which is not below it: crate::Top in src/low/deep.rs",
    ];
    assert_eq!(check(&files), expected);
}

#[test]
fn a_low_item_is_not_taken_from_a_module_above() {
    let root = "mod top { pub use crate::low::Low; } mod left { use crate::top::Low; } mod low {}";
    let expected = "left imports top, which is not below it: crate::top::Low in src/lib.rs";
    assert_eq!(check(&[("lib.rs", root)]), [expected]);
}

#[test]
fn a_module_outside_the_layers_is_named() {
    assert_eq!(check(&[("lib.rs", "mod top {} mod stray {}")]), ["stray is in no layer"]);
}

#[test]
fn a_cycle_is_named_with_its_imports() {
    let deep = "mod a { use super::b; } mod b { use super::c; } mod c { use super::a; }";
    let files = [("lib.rs", "mod top { mod deep; }"), ("top/deep.rs", deep)];
    let expected = "cycle top::deep::a -> top::deep::b -> top::deep::c -> top::deep::a: \
        super::b in src/top/deep.rs, super::c in src/top/deep.rs, super::a in src/top/deep.rs";
    assert_eq!(check(&files), [expected]);
}

#[test]
fn no_spelling_hides_a_cycle() {
    for (mod_rs, a) in [
        ("", "use super::b::B;"),
        ("", "use crate::top::{Own, b::{self as other}};"),
        ("", "use super::b::*;"),
        ("", "fn f() { use super::b::B; }"),
        ("", "fn f(_: Vec<self::super::b::B>) {}"),
        ("", "use crate::top as up; fn f() { up::b::b() }"),
        ("", "fn f() { assert!(matches!(x, Some(super::b::B))) }"),
        ("", "macro_rules! m { () => { $crate::top::b::B } }"),
        ("", "macro_rules! m { () => { use super::{Own, b::B}; } }"),
        ("", "mod tests { use super::super::b::B; }"),
        ("pub use b::B;", "use super::B;"),
        ("use self::b::B as Renamed;", "fn f() { super::Renamed::new() }"),
        ("use b::b;", "fn f() { super::b() }"),
        ("pub use b::*;", "use super::Inner;"),
        ("use b::B;", "use super::*; fn f(_: B) {}"),
        ("use b::b as run;", "use super::*; fn f() { run() }"),
    ] {
        let found = check_folder(mod_rs, a);
        let is_named = |line: &String| line.starts_with("cycle top::a -> top::b -> top::a: ");
        assert!(found.len() == 1 && is_named(&found[0]), "{mod_rs} / {a}: {found:?}");
    }
}

#[test]
fn what_imports_no_sibling_makes_no_cycle() {
    for (mod_rs, a) in [
        ("pub use a::A; pub use b::*;", "use super::Own;"),
        ("use b::B;", "use super::*; fn f(_: Own) {}"),
        ("use std::fmt;", "use super::fmt::Debug;"),
        ("", "use other::b::B; fn f(b: u8) { m!(b, ::b::B) }"),
        ("", "/// See [`super::b::B`].\n pub(in crate::top) const NAME: &str = \"super::b::B\";"),
    ] {
        assert_eq!(check_folder(mod_rs, a), [""; 0], "{mod_rs} / {a}");
    }
}
