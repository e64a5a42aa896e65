//! What ranks tell each other before and after a call's data moves.

use streamexec_core::bytemuck::{cast_slice, cast_slice_mut};

use crate::collectives::signature::Signature;

/// Every header has this many words, so that an exchange of them is safe whatever the ranks' calls
/// are.
pub(super) const WORDS: usize = 32;
/// A stamp, the sender's rank, the kind, and two counts come first.
const BODY: usize = 5;
/// How many messages of each direction a header describes.
pub(super) const MAX_MESSAGES: usize = (WORDS - BODY) / 2;

#[derive(Clone, PartialEq)]
pub(super) enum Header {
    /// The sender's next collective.
    Collective(Signature),
    /// The lengths of its next sends to the receiver, and of its next receives from it.
    Messages([Vec<u64>; 2]),
    /// Its kernel has finished, and was not aborted.
    Done,
    /// Its call is skipped, for this cause.
    Failed(String),
}

impl Header {
    pub fn write(&self, stamp: u64, rank: usize, words: &mut [u64]) {
        let (start, body) = words.split_at_mut(BODY);
        body.fill(0);
        let (kind, counts) = match self {
            Self::Collective(signature) => (0, *signature),
            Self::Messages(lists) => {
                for (list, room) in lists.iter().zip(body.chunks_mut(MAX_MESSAGES)) {
                    room[..list.len()].copy_from_slice(list);
                }
                (1, lists.each_ref().map(|list| list.len() as u64))
            }
            Self::Done => (2, [0; 2]),
            Self::Failed(cause) => {
                let room: &mut [u8] = cast_slice_mut(body);
                let len = cause.floor_char_boundary(room.len());
                room[..len].copy_from_slice(&cause.as_bytes()[..len]);
                (3, [len as u64, 0])
            }
        };
        start.copy_from_slice(&[stamp, rank as u64, kind, counts[0], counts[1]]);
    }

    /// `None` unless that rank wrote it for the exchange with that stamp.
    pub fn read(stamp: u64, rank: usize, words: &[u64]) -> Option<Self> {
        let (&[found, sender, kind, a, b], body) = words.split_first_chunk::<BODY>()?;
        let list = |at: usize, len| Some(body.chunks(MAX_MESSAGES).nth(at)?.get(..len)?.to_vec());
        match kind {
            _ if (found, sender) != (stamp, rank as u64) => None,
            0 => Some(Self::Collective([a, b])),
            1 => Some(Self::Messages([list(0, a as usize)?, list(1, b as usize)?])),
            2 => Some(Self::Done),
            3 => (cast_slice(body).get(..a as usize))
                .map(|text| Self::Failed(String::from_utf8_lossy(text).into())),
            _ => None,
        }
    }
}
