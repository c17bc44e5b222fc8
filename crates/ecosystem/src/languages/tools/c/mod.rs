//! C.

use crate::names::Names;
use crate::{Commands, Ecosystem, ProjectFiles};

pub(crate) struct C;

impl Ecosystem for C {
    fn name(&self) -> &'static str {
        "c"
    }

    fn program(&self) -> &'static str {
        "cc"
    }

    fn names(&self) -> Names {
        Names {
            manifests: &["CMakeLists.txt", "meson.build"],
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
