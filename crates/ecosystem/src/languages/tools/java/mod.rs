//! Java.

use crate::names::Names;
use crate::{Commands, Ecosystem, ProjectFiles};

pub(crate) struct Java;

impl Ecosystem for Java {
    fn name(&self) -> &'static str {
        "java"
    }

    fn program(&self) -> &'static str {
        "javac"
    }

    fn names(&self) -> Names {
        Names {
            manifests: &["pom.xml", "build.gradle", "build.gradle.kts"],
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
