use clap::CommandFactory;

use crate::{Cli, Outcome, terminal};

/// Prints completions for a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tfport completions bash > ~/.local/share/bash-completion/completions/tfport")]
pub struct Args {
    shell: clap_complete::Shell,
}

impl Args {
    pub fn run(self) -> Outcome {
        terminal::print_with(|out| {
            clap_complete::generate(self.shell, &mut Cli::command(), "tfport", out);
            Ok(())
        })
    }
}
