//! What `btl_uct_stack` and `btl_uct_use` make of a job's lists of components.

use btl_uct::proto::components::{List, Lists, Stack, without_ours};

/// From words such as `pml=ob1 btl=self,tcp`.
fn lists(text: &str) -> Lists {
    let list = |framework: &str| {
        let value = |word: &str| Some(List::parse(word.strip_prefix(framework)?));
        text.split(' ').find_map(value).unwrap_or_default()
    };
    let [pml, mtl, btl, osc, spml] = ["pml=", "mtl=", "btl=", "osc=", "spml="].map(list);
    Lists { pml, mtl, btl, osc, spml }
}

const DEBIAN: &str = "pml=^ucx mtl=^ofi btl=^uct,openib,ofi osc=^ucx,pt2pt";

#[test]
fn the_stack_takes_what_the_lists_leave_open() {
    for (stack, before, after) in [
        (Stack::All, "", "pml=uct btl=self,uctrs osc=^ucx spml=uct"),
        (Stack::All, DEBIAN, "pml=uct mtl=^ofi btl=self,uctrs osc=^ucx,pt2pt spml=uct"),
        (Stack::Btl, DEBIAN, "pml=ob1 mtl=^ofi btl=self,uctrs osc=^ucx,pt2pt,uct"),
        (Stack::All, "pml=ob1", "pml=ob1 btl=self,uctrs osc=^ucx spml=uct"),
        (Stack::All, "pml=^uct", "pml=ob1 btl=self,uctrs osc=^ucx spml=uct"),
        (Stack::All, "btl=self,uct,tcp", "pml=ob1 btl=self,tcp,uctrs osc=^ucx spml=uct"),
        (Stack::All, "osc=rdma spml=ucx", "pml=uct btl=self,uctrs osc=rdma spml=ucx"),
        (Stack::All, "pml=uct,ob1 btl=self,tcp", "pml=uct btl=self,tcp osc=^ucx spml=uct"),
        (Stack::Btl, "pml=uct osc=sm,uct", "pml=uct btl=self,uctrs osc=sm,uct"),
    ] {
        let offered = lists(before).offer(stack, false);
        assert_eq!(offered, Ok(lists(after)), "{before}");
        assert_eq!(lists(after).offer(stack, false), offered, "a second session, after {before}");
    }
}

#[test]
fn a_list_that_chooses_others_wins_and_is_named() {
    for setting in ["pml=ucx", "pml=ucx,uct", "pml=^uct,ob1", "btl=self,tcp", "mtl=psm2"] {
        let why = setting.replace('=', " is set to ");
        assert_eq!(lists(setting).offer(Stack::All, false), Err(why));
    }
}

#[test]
fn under_ulfm_the_btl_takes_over() {
    for (before, pml) in [("", "ob1"), ("pml=ob1 btl=^usnic", "ob1"), ("pml=uct,ob1", "uct,ob1")] {
        let after = format!("pml={pml} btl=self,uctrs osc=^ucx spml=uct");
        assert_eq!(lists(before).offer(Stack::All, true), Ok(lists(&after)));
    }
}

#[test]
fn off_falls_back_to_the_strongest_list_without_us() {
    let off = |all: &[&str]| {
        without_ours(&all.iter().map(|text| List::parse(text)).collect::<Vec<_>>()).to_string()
    };
    assert_eq!(off(&["^openib", "self,tcp", " self , uct "]), "self,tcp");
    assert_eq!(off(&["^uct,ofi", "self,uctrs", "self,uct"]), "^uct,ofi");
    assert_eq!(off(&["", "uct"]), "^uctrs");
}
