//! The shape of the map's entries. Each is checked as it comes from the disk, so that whoever reads
//! it later can rely on it. A checksum alone shows only that the bytes are those that were written.

use oncelog_log::codec::{Decoder, Malformed};

use super::map::{Change, decode_change, tag};
use super::queues::{QueueName, State, after_key_name};
use super::{once, positions, queued_message};

/// Why decoding an entry of the map cannot fail.
pub(super) const CHECKED: &str = "it was encoded here, or checked when it was loaded";

/// Decodes a deletion, or a key and a value as the store writes them.
pub(super) fn load_change<'a>(input: &mut Decoder<'a>) -> Result<Change<'a>, Malformed> {
    let change @ (key, value) = decode_change(input)?;
    let (&tag, key) = key.split_first().ok_or(Malformed)?;
    let Some(value) = value else {
        return Ok(change);
    };
    let is_sound = match tag {
        tag::PARKED => key.len() == 8 && queued_message::is_message(value),
        tag::QUEUED => QueueName::after(key)?.len() == 8 && State::read(value).is_ok(),
        tag::DUE => QueueName::after(key)?.is_empty(),
        tag::RETRY => QueueName::after(key.get(8..).ok_or(Malformed)?)?.is_empty(),
        tag::PARKED_KEY => key.len() == 8 && after_key_name(value)?.is_empty(),
        tag::COPY => after_key_name(key)?.len() == 8,
        tag::ONCE => once::is_request(value),
        tag::EXPIRY => key.len() >= 8,
        tag::POSITION | tag::PROGRESS => key.len() >= 4 && positions::read(value).is_ok(),
        _ => true,
    };
    is_sound.then_some(change).ok_or(Malformed)
}

#[cfg(test)]
mod tests {
    use oncelog_log::storage::SimulatedDisk;

    use crate::inbox::embedded::store::changes::Changes;
    use crate::inbox::embedded::store::map::tag;
    use crate::{Broker, Error};

    #[test]
    fn a_misshapen_entry_with_a_good_checksum_is_refused() {
        let others = [tag::ONCE, tag::EXPIRY, tag::POSITION, tag::PROGRESS];
        for tag in tag::OF_QUEUES.into_iter().chain(others) {
            let disk = SimulatedDisk::new(0);
            let open = || Broker::builder().open_storage(disk.mount()).unwrap();
            let broker = open();
            let store = broker.store("g").unwrap();
            let written = (store.shared).change(&mut Changes::housekeeping(), |view| {
                view.write(vec![tag, 1], Some(&[0xff]));
            });
            written.and_then(|()| broker.close()).unwrap();
            let loaded = open().store("g");
            assert!(
                matches!(loaded, Err(Error::UnsupportedFormat { .. })),
                "{tag}: {loaded:?}"
            );
        }
    }
}
