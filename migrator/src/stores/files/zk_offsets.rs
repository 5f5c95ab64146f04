//! ExportZkOffsets: `/consumers/GROUP/offsets/TOPIC/PARTITION:NUMBER`, with the number as the znode holds it.

use std::fmt::Write;

use ottla_zk_schema::consumers;

use super::{Cause, Row, Rows, offset};

pub(super) fn is_line(line: &str) -> bool {
    line.trim_start().strip_prefix(consumers::all().as_str()).is_some_and(|rest| rest.starts_with('/'))
}

pub(super) fn parse(text: &str) -> Result<Vec<Row>, Cause> {
    let row = |line, text: &str| {
        let (path, number) = text.rsplit_once(':').ok_or("expected PATH:OFFSET, as on the other lines")?;
        let (group, partition) =
            consumers::parse_offset_path(path.trim()).map_err(|error| error.to_string())?;
        // The tool prints a znode with no data as Java prints null.
        let offset = if number.trim() == "null" { None } else { offset(number)? };
        Ok(Row { line: Some(line), group: Some(group), partition, offset })
    };
    let lines =
        (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    // A title has no path in it, whole or damaged.
    let lines = lines.skip_while(|(_, line)| !line.contains('/'));
    lines.map(|(line, text)| row(line, text).map_err(|problem| Cause::Line { line, problem })).collect()
}

pub(super) fn objection(group: &str) -> Option<&'static str> {
    consumers::Group::new(group).is_err().then_some("no znode can have its name")
}

pub(super) fn write(groups: &Rows<'_>) -> Vec<u8> {
    let mut text = String::new();
    for (group, rows) in groups {
        let Ok(paths) = consumers::Group::new(&group.name) else { continue };
        for (id, offset) in rows {
            let _ = writeln!(text, "{}:{}", paths.offset(id), offset.0 - i64::from(group.last_read));
        }
    }
    text.into_bytes()
}
