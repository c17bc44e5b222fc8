//! Php.

use crate::names::Names;
use crate::{Commands, Ecosystem, ProjectFiles};

pub(crate) struct Php;

impl Ecosystem for Php {
    fn name(&self) -> &'static str {
        "php"
    }

    fn program(&self) -> &'static str {
        "php"
    }

    fn names(&self) -> Names {
        Names {
            manifests: &["composer.json"],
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
