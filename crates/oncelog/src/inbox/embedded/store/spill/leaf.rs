//! One entry of a run: a few changes, in the order of their keys.

use bytes::Bytes;
use oncelog_log::codec::{Decoder, Malformed};

use crate::inbox::embedded::store::map::{Change, decode_change};
use crate::inbox::embedded::store::shape;
use crate::inbox::embedded::store::side_log::ENTRY_VERSION;

#[derive(Debug)]
pub(super) struct Leaf {
    pub offset: u64,
    /// They are lent by the log's mapping where there is one, and then take no heap.
    changes: Bytes,
    /// Where each change starts. There is at least one.
    starts: Box<[u32]>,
}

impl Leaf {
    pub fn parse(offset: u64, entry: Bytes) -> Result<Self, Malformed> {
        let [ENTRY_VERSION, changes @ ..] = &entry[..] else {
            return Err(Malformed);
        };
        let (mut input, mut starts, mut last) = (Decoder::new(changes), Vec::new(), &[][..]);
        while starts.is_empty() || !input.is_empty() {
            let start = changes.len() - input.rest().len();
            starts.push(u32::try_from(start).map_err(|_| Malformed)?);
            let (key, _) = shape::load_change(&mut input)?;
            if std::mem::replace(&mut last, key) >= key {
                return Err(Malformed);
            }
        }
        Ok(Self {
            offset,
            changes: entry.slice(1..),
            starts: starts.into(),
        })
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn bytes(&self) -> usize {
        self.changes.len() + size_of_val(&*self.starts)
    }

    #[inline]
    pub fn change(&self, index: usize) -> Change<'_> {
        decode_change(&mut self.input(self.starts[index])).expect("it has been parsed")
    }

    #[inline]
    pub fn key(&self, index: usize) -> &[u8] {
        self.key_at(self.starts[index])
    }

    pub fn last_key(&self) -> &[u8] {
        self.key(self.len() - 1)
    }

    /// The index of the first change whose key is not before this one.
    pub fn seek(&self, key: &[u8]) -> usize {
        self.starts
            .partition_point(|&start| self.key_at(start) < key)
    }

    #[inline]
    fn key_at(&self, start: u32) -> &[u8] {
        self.input(start).bytes().expect("it has been parsed")
    }

    #[inline]
    fn input(&self, start: u32) -> Decoder<'_> {
        Decoder::new(&self.changes[start as usize..])
    }
}

/// For the fuzzer: whether these bytes are an entry of a run.
///
/// # Panics
/// If they are accepted, and one of their keys is then not found in its place.
pub fn check_leaf(entry: &[u8]) -> bool {
    let leaf = Leaf::parse(0, Bytes::copy_from_slice(entry));
    leaf.is_ok_and(|leaf| {
        (0..leaf.len()).for_each(|index| assert_eq!(leaf.seek(leaf.change(index).0), index));
        true
    })
}
