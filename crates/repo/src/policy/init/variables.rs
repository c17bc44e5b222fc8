//! Makes variables fit for the sandbox and for a committed file: addresses become local, and secrets are taken out.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use prosecute_ecosystem::frameworks::STAND_IN_SECRET;
use regex::{Captures, Regex};

use super::servers::{Container, Server};
use crate::policy::values::is_variable_name;
use crate::text::mask::mask;

pub(super) type Variables = BTreeMap<String, String>;

/// The files of variables that an application reads by itself.
pub(super) const LIVE_ENV_FILES: [&str; 3] = [".env.test", ".env.testing", ".env"];
/// The files that a developer copies to make a `.env`.
pub const ENV_TEMPLATES: [&str; 7] = [
    ".env.ci",
    ".env.example",
    ".env.sample",
    ".env.dist",
    ".env.template",
    "env.example",
    "example.env",
];
const LOOPBACK: &str = "127.0.0.1";
/// The password that is written into a URL. PostgreSQL and MariaDB accept any password in the sandbox, and MySQL is
/// given the one in the URL.
const STAND_IN_PASSWORD: &str = "any";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a fixed pattern")
}

/// `$$` is an escaped dollar sign. The other forms are `$NAME`, `${NAME}`, `${NAME:-default}` and `${NAME:?error}`.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\$\$|\$(?<bare>[A-Za-z_]\w*)|\$\{(?<name>\w+)(?::?-(?<default>[^{}]*)|:?\?[^{}]*)?\}"));
/// The user may be followed by a password, which ends at the last `@`.
static URL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?<jdbc>jdbc:)?(?<scheme>[a-z][a-z0-9+]*)://(?:(?<user>[^:@/]*)(?::(?<password>[^?]*|.*))?@)?",
        r"(?<host>[^:/?]*)[^/?]*(?<path>[^?]*)(?:\?(?<query>.*))?$",
    ))
});
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)passw|passphrase|secret|token|credential|(^|_)(pass|pwd|salt|auth|dsn|pat|webhook)(_|$)|key(s|_base|_id)?$",
    )
});
static HOST_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(host|hostname|server|addr|address)$"));
static CONNECTION_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^PG|(^|_)(db|database|postgres|postgresql|mysql|mariadb|redis)(_|$)"));

pub(super) fn unquote(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(text)
}

/// Reads the variables of a file such as `.env.example`. References to other variables stay as they are.
pub(super) fn parse_file(text: &str) -> Variables {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"(?m)^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*("[^"]*"|'[^']*'|.*?)[ \t]*(?:[ \t]#.*)?$"#)
    });
    let assignment = |found: Captures| (found[1].to_owned(), unquote(&found[2]).to_owned());
    LINE.captures_iter(text).map(assignment).collect()
}

/// Replaces each reference that has a default with that default.
pub(super) fn with_defaults(text: &str) -> String {
    let default = |found: &Captures| found.name("default").map_or(&found[0], |text| text.as_str()).to_owned();
    REFERENCE.replace_all(text, default).into_owned()
}

pub(super) fn server_of_url(value: &str) -> Option<Server> {
    Server::named(&URL.captures(&with_defaults(value))?["scheme"])
}

/// Returns the host that a variable names, in a URL or by itself.
fn host_in(name: &str, value: &str) -> Option<String> {
    let value = with_defaults(value);
    match URL.captures(&value) {
        Some(url) => Some(url["host"].to_owned()),
        None if HOST_NAME.is_match(name) => value.split(':').next().map(str::to_owned),
        None => None,
    }
}

pub(super) fn hosts_in(variables: &Variables) -> Vec<String> {
    variables
        .iter()
        .filter_map(|(name, value)| host_in(name, value))
        .collect()
}

/// Whether the variable says how to reach a database or a cache.
pub(super) fn is_about_connection(name: &str, value: &str) -> bool {
    CONNECTION_NAME.is_match(name) || server_of_url(value).is_some()
}

/// Whether a text could hold a secret, or anything that only a shell or a CI system can work out.
pub(super) fn is_unfit_to_copy(text: &str) -> bool {
    static UNFIT: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            // An expression of CI, the output of a command, or a NUL.
            r"\$\{\{|\$\(|`|\x00",
            // An option or a default that is named as a secret.
            r"(?i:passw(or)?d|pwd|secret|token|key|sig)(=| |:-)",
            // An address with an account, and the address of a webhook.
            r"://\S*@|:\S+@\w+\(|hooks\.|/webhooks?/",
            // A string of letters and digits that is too long to be a word, and may be a key.
            r"[A-Za-z0-9]{32}",
        ];
        pattern(&forms.join("|"))
    });
    UNFIT.is_match(text) || mask(text) != text
}

/// Writes each reference as `${NAME}`, or as its default if the variable is not set. Returns None if there is no
/// default either.
pub(super) fn with_plain_references(text: &str, is_set: impl Fn(&str) -> bool) -> Option<String> {
    let mut is_complete = !text.contains("${{");
    let plain = REFERENCE.replace_all(text, |found: &Captures| {
        let name = found.name("name").or(found.name("bare"));
        match (name, found.name("default")) {
            (None, _) => "$$".to_owned(),
            (Some(name), _) if is_set(name.as_str()) => format!("${{{}}}", name.as_str()),
            (Some(_), Some(default)) => default.as_str().to_owned(),
            (Some(_), None) => {
                is_complete = false;
                String::new()
            }
        }
    });
    is_complete.then(|| plain.into_owned())
}

/// Rewrites the variables of one project.
pub(super) struct Rewriter<'a> {
    /// All containers that the variables may name.
    pub(super) containers: &'a [Container],
}

impl Rewriter<'_> {
    /// Returns the value with the address of the sandbox's server, or None if the value names no server.
    pub(super) fn local_address(&self, name: &str, value: &str) -> Option<String> {
        static EXPRESSION: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{\{.*?\}\}|\$\{(\w+):?\?[^{}]*\}"));
        // A colon or a question mark inside a reference would be taken for a part of the URL.
        let simple = EXPRESSION.replace_all(value, |found: &Captures| match found.get(1) {
            Some(name) => format!("${{{}}}", name.as_str()),
            None => "${{}}".to_owned(),
        });
        let simple = with_defaults(&simple);
        if let Some(url) = URL.captures(&simple) {
            return Some(local_url(&url, Server::named(&url["scheme"])?));
        }
        if name.to_uppercase().ends_with("PORT") {
            return Some(
                self.server_with(|container| container.ports.contains(&simple))?
                    .port()
                    .to_string(),
            );
        }
        let host = host_in(name, &simple)?;
        let port = simple.split_once(':').map(|(_, port)| port.to_owned());
        // To a MySQL client, `localhost` means a socket file and not the loopback address.
        let is_this_machine = host == "localhost" && CONNECTION_NAME.is_match(name);
        let server = self.server_with(|container| {
            container.hosts.contains(&host) || port.as_ref().is_some_and(|port| container.ports.contains(port))
        });
        match (server, port) {
            (Some(server), Some(_)) => Some(format!("{LOOPBACK}:{}", server.port())),
            (server, None) if server.is_some() || is_this_machine => Some(LOOPBACK.to_owned()),
            _ => None,
        }
    }

    /// Returns the value to write for a variable, or None if the variable must be left out.
    pub(super) fn rewrite(&self, name: &str, value: &str) -> Option<String> {
        if !is_variable_name(name) {
            return None;
        }
        if let Some(local) = self.local_address(name, value) {
            return Some(local);
        }
        let is_setting = matches!(
            value.to_lowercase().as_str(),
            "" | "0" | "1" | "true" | "false" | "yes" | "no"
        );
        if SECRET_NAME.is_match(name) && !is_setting {
            // A stand-in for the key of another party's service would switch on the tests that call that service.
            let is_supplied = value.contains('$') && with_defaults(value).contains('$');
            let needs_value = !is_supplied || CONNECTION_NAME.is_match(name);
            return (needs_value && !value.contains("://")).then(|| STAND_IN_SECRET.to_owned());
        }
        let names_container = |host: String| self.containers.iter().any(|container| container.hosts.contains(&host));
        let is_unreachable = host_in(name, value).is_some_and(names_container);
        (!is_unreachable && !is_unfit_to_copy(value)).then(|| value.to_owned())
    }

    fn server_with(&self, matches: impl Fn(&Container) -> bool) -> Option<Server> {
        let matching = self.containers.iter().filter(|container| matches(container));
        matching.filter_map(|container| container.server).next()
    }
}

/// Returns the URL with the address of the sandbox's server, and without its password and its demand for TLS.
fn local_url(url: &Captures, server: Server) -> String {
    let part = |name| url.name(name).map_or("", |part| part.as_str());
    let account = match (url.name("user"), url.name("password")) {
        _ if server == Server::Redis => String::new(),
        (Some(user), Some(_)) => format!("{}:{STAND_IN_PASSWORD}@", user.as_str()),
        (Some(user), None) => format!("{}@", user.as_str()),
        (None, _) => String::new(),
    };
    let is_kept = |option: &&str| {
        let demands_tls =
            option.to_lowercase().contains("ssl") && !option.ends_with("=disable") && !option.ends_with("=false");
        !option.is_empty() && !demands_tls && !is_unfit_to_copy(option)
    };
    let query = Vec::from_iter(part("query").split('&').filter(is_kept)).join("&");
    let mark = if query.is_empty() { "" } else { "?" };
    let start = format!("{}{}", part("jdbc"), part("scheme"));
    format!(
        "{start}://{account}{LOOPBACK}:{}{}{mark}{query}",
        server.port(),
        part("path")
    )
}
