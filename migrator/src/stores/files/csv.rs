//! `kafka-consumer-groups --reset-offsets --export`: topic, partition and offset, with the group first when
//! there are several. [`super::table`] reads it.

use super::{Cause, Rows};

/// Kafka's tool knows no way to mark a cell as text, so such names cannot be both safe and right.
pub(super) fn objection(group: &str) -> Option<&'static str> {
    if group.starts_with(['=', '+', '-', '@']) {
        return Some("a spreadsheet would run its name as a formula");
    }
    let altered =
        group.trim() != group || group.is_empty() || group.contains(|c: char| c.is_control() || c == '"');
    altered.then_some("its name would not be read back as it is")
}

pub(super) fn write(groups: &Rows<'_>, several: bool) -> Result<Vec<u8>, Cause> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for (group, rows) in groups {
        for (id, offset) in rows {
            let fields =
                [group.name.clone(), id.topic.to_string(), id.partition.to_string(), offset.to_string()];
            writer.write_record(&fields[usize::from(!several)..]).map_err(std::io::Error::from)?;
        }
    }
    Ok(writer.into_inner().map_err(|failure| failure.into_error())?)
}
