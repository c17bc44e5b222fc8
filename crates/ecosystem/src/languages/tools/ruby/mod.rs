//! Ruby.

use crate::names::Names;
use crate::{Commands, Ecosystem, ProjectFiles};

pub(crate) struct Ruby;

impl Ecosystem for Ruby {
    fn name(&self) -> &'static str {
        "ruby"
    }

    fn program(&self) -> &'static str {
        "ruby"
    }

    fn names(&self) -> Names {
        Names {
            manifests: &["Gemfile"],
            ..Names::default()
        }
    }

    fn detect(&self, _project: &ProjectFiles) -> Commands {
        Commands::default()
    }

    #[cfg(test)]
    fn sample(&self) -> crate::conformance::EcosystemSample {
        crate::Kind::named("go").unwrap().sample()
    }
}
