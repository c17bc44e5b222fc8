//! Which model plays which part, and the builder that answers them.

use std::str::FromStr;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use prosecute_worker::{ModelName, Price};

#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "Casting")]
pub(crate) struct CastArgs {
    /// Give a lens, or review, draft, defence or criteria, to another model. Several, joined by commas or given one by
    /// one, take turns pass by pass
    #[arg(long, value_name = "PART=PROVIDER/NAME", value_parser = part)]
    pub(crate) cast: Vec<(String, Vec<ModelName>)>,
    /// The model that wrote the change. Another vendor's reviews it if one was named, and a weaker one is warned of
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) author_model: Option<String>,
}

#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "Casting")]
pub(crate) struct CastSettingsArgs {
    /// As --base-url, for a model of the cast [default: --base-url, for a model of the same provider]
    #[arg(long, value_name = "PROVIDER/NAME=URL", value_parser = setting::<String>)]
    pub(crate) cast_base_url: Vec<(ModelName, String)>,
    /// As --price, for a model of the cast
    #[arg(long, value_name = "PROVIDER/NAME=IN,OUT", value_parser = setting::<Price>)]
    pub(crate) cast_price: Vec<(ModelName, Price)>,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Builder")]
pub(crate) struct BuilderArgs {
    /// Hand the verified findings to this command, as JSON on stdin, and prosecute the working tree that it leaves,
    /// until it passes or six rounds have failed. --max-usd and --max-tokens cap all rounds together
    #[arg(long, value_name = "CMD", value_parser = NonEmptyStringValueParser::new(),
        conflicts_with_all = ["head", "diff", "rails_result", "post", "record"])]
    pub(crate) fix_with: Option<String>,
    /// The longest run of that command
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = super::duration, requires = "fix_with")]
    pub(crate) fix_time: Duration,
}

fn part(text: &str) -> Result<(String, Vec<ModelName>), String> {
    let (part, models) = text.split_once('=').ok_or("write PART=PROVIDER/NAME, such as security=openai/gpt-6.2-sol")?;
    let parse = |name: &str| name.trim().parse::<ModelName>().map_err(|error| error.to_string());
    // A command may have commas of its own.
    let whole = parse(models)?;
    let models =
        if whole.is_command() { vec![whole] } else { models.split(',').map(parse).collect::<Result<_, _>>()? };
    Ok((part.trim().to_owned(), models))
}

fn setting<T: FromStr<Err: ToString>>(text: &str) -> Result<(ModelName, T), String> {
    let (model, value) = text.split_once('=').ok_or("write the model, then = and the value")?;
    Ok((model.parse::<ModelName>().map_err(|it| it.to_string())?, value.parse::<T>().map_err(|it| it.to_string())?))
}
