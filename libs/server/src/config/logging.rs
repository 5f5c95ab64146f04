//! `ottla.log.level` and `ottla.log.format`.

use ottla_operations::logging::{FORMAT_KEY, Format, LEVEL_KEY, Level, Levels, Part, Settings};

use super::{ConfigError, Expected, Kind, Reader};

/// `parts` are those of the program. The environment overrides the keys.
pub fn read(reader: &mut Reader, parts: &'static [Part]) -> Result<Settings, ConfigError> {
    let levels = |text: &str| Levels::new(parts, Level::Info).with(text).map_err(Expected);
    let format = |text: &str| Format::parse(text).map_err(Expected);
    let settings = Settings {
        levels: reader.with_default(LEVEL_KEY, Kind::List, "info", levels)?,
        format: reader.with_default(FORMAT_KEY, Kind::String, "text", format)?,
    };
    Ok(settings.with_environment()?)
}
