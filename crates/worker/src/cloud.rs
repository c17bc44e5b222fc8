//! The clouds that serve other makers' models: their addresses, and their names for a model.

use crate::model::ModelError;

const GLOBAL: &str = "global";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Cloud {
    Bedrock,
    Vertex,
}

impl Cloud {
    /// The root URL of the API, from `given` or else from the cloud's usual variables, which `variable` reads. On
    /// Vertex the root ends in the project and its location.
    pub(crate) fn root(
        self,
        given: Option<&str>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<String, ModelError> {
        let setting = |names: [&'static str; 2], default_value: Option<&str>| {
            let value = names
                .into_iter()
                .find_map(|name| variable(name).filter(|value| !value.trim().is_empty()));
            // The value becomes part of a URL, so anything but a plain name could send the key to another host.
            let is_name = |value: &&str| {
                value
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_:".contains(&byte))
            };
            value
                .as_deref()
                .map(str::trim)
                .or(default_value)
                .filter(is_name)
                .map(str::to_owned)
                .ok_or(ModelError::NoSetting(names[0]))
        };
        match (self, given) {
            (Self::Bedrock, Some(root)) => Ok(root.to_owned()),
            (Self::Bedrock, None) => Ok(format!(
                "https://bedrock-runtime.{}.amazonaws.com",
                setting(["AWS_REGION", "AWS_DEFAULT_REGION"], None)?
            )),
            (Self::Vertex, Some(root)) if root.contains("/projects/") => Ok(root.to_owned()),
            (Self::Vertex, _) => {
                let project = setting(["GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"], None)?;
                let location = setting(["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"], Some(GLOBAL))?;
                let default_root = match location.as_str() {
                    GLOBAL => "https://aiplatform.googleapis.com/v1".to_owned(),
                    "us" | "eu" => format!("https://aiplatform.{location}.rep.googleapis.com/v1"),
                    _ => format!("https://{location}-aiplatform.googleapis.com/v1"),
                };
                Ok(format!(
                    "{}/projects/{project}/locations/{location}",
                    given.unwrap_or(&default_root).trim_end_matches('/')
                ))
            }
        }
    }

    /// The name under which the price table lists the model that a cloud calls `model`.
    pub(crate) fn price_table_name(model: &str) -> String {
        match model.find("claude") {
            Some(at) => format!(
                "anthropic/{}",
                model[at..].split("-v1").next().unwrap_or_default().replace('@', "-")
            ),
            None => format!("gemini/{model}"),
        }
    }

    /// Whether requests for this model may be kept within one region, which costs more.
    pub(crate) fn may_be_regional(self, model: &str) -> bool {
        self == Self::Vertex || !model.starts_with(GLOBAL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_location_has_its_own_address() {
        let root = |cloud: Cloud, location: &str| {
            cloud
                .root(None, |name| {
                    Some(if name.ends_with("PROJECT") { "p" } else { location }.to_owned())
                })
                .ok()
        };
        assert_eq!(
            root(Cloud::Bedrock, "eu-west-1").unwrap(),
            "https://bedrock-runtime.eu-west-1.amazonaws.com"
        );
        assert_eq!(
            root(Cloud::Vertex, "").unwrap(),
            "https://aiplatform.googleapis.com/v1/projects/p/locations/global"
        );
        assert_eq!(
            root(Cloud::Vertex, "eu").unwrap(),
            "https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu"
        );
        assert_eq!(
            root(Cloud::Vertex, "us-east5").unwrap(),
            "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5"
        );
        assert_eq!(
            (root(Cloud::Bedrock, ""), root(Cloud::Vertex, "elsewhere.example/")),
            (None, None)
        );
    }
}
