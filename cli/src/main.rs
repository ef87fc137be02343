//! The `btl-uct` command.

mod check;
mod enable;
mod host;
mod info;
mod installation;
mod job;
mod limits;
mod parameter_file;
mod rank;
mod report;
mod settings;
mod table;

use anyhow::{Context, Result};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueHint};
use clap_complete::Shell;
use host::Host;
use settings::{Format, Stack};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

/// Switch btl-uct on for Open MPI, see that it is on, and test it on your cluster
#[derive(Parser)]
#[command(name = "btl-uct", version, disable_help_subcommand = true, max_term_width = 100)]
#[command(after_help = "The Open MPI is that of the mpirun you name, or else the first on PATH.
To keep btl-uct out of one job, give mpirun --mca btl_uct_use off.")]
struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Args)]
struct Choice {
    /// How much of Open MPI to replace [default: all]
    #[arg(long)]
    stack: Option<Stack>,
}

#[derive(Args)]
struct Scope {
    /// Change Open MPI's own parameter file, which holds for all users
    #[arg(long)]
    site: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Run an unchanged command line on btl-uct
    ///
    /// Your own --mca flags and OMPI_MCA_ variables win. The components that a parameter file names do not.
    #[command(after_help = "Example: btl-uct run -- mpirun -n 4 ./app")]
    Run {
        #[command(flatten)]
        choice: Choice,
        /// A line that starts with mpirun, oshrun, srun or an MPI program
        #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
        command: Vec<OsString>,
    },
    /// Print the variables that run sets, for a job script or a modulefile
    #[command(after_help = "Example: eval \"$(btl-uct env)\"")]
    Env {
        #[command(flatten)]
        choice: Choice,
        /// Who will read them
        #[arg(long, default_value = "sh")]
        format: Format,
    },
    /// Make plain mpirun use btl-uct
    ///
    /// This appends a few lines to ~/.openmpi/mca-params.conf, and runs a job of one rank to see that
    /// they work. If they are not enough, it says what else is needed and exits with status 1.
    Enable {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        scope: Scope,
    },
    /// Restore the parameter file as it was before enable
    Disable {
        #[command(flatten)]
        scope: Scope,
    },
    /// Show versions, this node's devices and limits, and whether plain mpirun uses btl-uct
    Info {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Verify btl-uct between your nodes, and time it beside Open MPI's default and ucx
    ///
    /// This takes about a minute. It verifies messages, one-sided operations, atomics and collectives on
    /// all ranks, and times rank 0 with the first rank of another node. It exits with status 1 unless
    /// btl-uct carried the jobs and every result was right. A peer that is faster or fails does not count.
    #[command(after_help = "Example: btl-uct check -- mpirun --host node1,node2")]
    Check(check::Options),
    /// One rank of the jobs that the other commands start
    #[command(hide = true)]
    Rank(rank::Options),
    /// Write the man pages and the shells' completions under a `share` folder
    #[command(hide = true)]
    Document { share: PathBuf },
}

fn run(stack: Option<Stack>, command: &[OsString]) -> Result<bool> {
    let host = Host::of(Some(&command[0]))?;
    let variables = settings::variables(&host, stack)?;
    let error = Command::new(&command[0]).args(&command[1..]).envs(variables).exec();
    Err(error).with_context(|| format!("cannot run {}", command[0].display()))
}

fn document(share: &Path) -> Result<()> {
    let folder = |name| std::fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(Arguments::command(), folder("man/man1")?)?;
    let visible = Arguments::command()
        .get_subcommands()
        .filter(|c| !c.is_hide_set())
        .cloned()
        .collect::<Vec<_>>();
    let mut command = clap::Command::new("btl-uct")
        .version(env!("CARGO_PKG_VERSION"))
        .disable_help_subcommand(true)
        .subcommands(visible);
    for (shell, name) in [
        (Shell::Bash, "bash-completion/completions"),
        (Shell::Zsh, "zsh/site-functions"),
        (Shell::Fish, "fish/vendor_completions.d"),
    ] {
        clap_complete::generate_to(shell, &mut command, "btl-uct", folder(name)?)?;
    }
    Ok(())
}

/// False if the action has found, and said, that something does not work.
fn act(action: Action) -> Result<bool> {
    match action {
        Action::Run { choice, command } => run(choice.stack, &command),
        Action::Env { choice, format } => {
            let variables = settings::variables(&Host::of(None)?, choice.stack)?;
            variables.iter().for_each(|(name, value)| println!("{}", format.line(name, value)));
            Ok(true)
        }
        Action::Enable { choice, scope } => {
            enable::enable(choice.stack.unwrap_or(Stack::All), scope.site)
        }
        Action::Disable { scope } => enable::disable(scope.site).map(|()| true),
        Action::Info { json } => info::show(json),
        Action::Check(options) => check::run(&options),
        Action::Rank(options) => rank::run(&options),
        Action::Document { share } => document(&share).map(|()| true),
    }
}

fn main() -> ExitCode {
    // Rust ignores SIGPIPE, which would make `btl-uct info | head` panic.
    // SAFETY: this installs no handler.
    _ = unsafe {
        nix::sys::signal::signal(nix::sys::signal::SIGPIPE, nix::sys::signal::SigHandler::SigDfl)
    };
    match act(Arguments::parse().action) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("btl-uct: {error:#}");
            ExitCode::FAILURE
        }
    }
}
