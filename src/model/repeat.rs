//! What became of a save that its lock no longer allows. A commit is never denied: the answer is true, or `unknown`.

use super::{Code, Error, Fence, InstanceId, LockId, Result, Timestamp};

/// Tells the repeat of a save from another save that names the same lock and fence (I1). It has 48 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SaveId(pub [u8; 6]);

impl SaveId {
    /// For a save that is built once and repeated as it is.
    pub fn generate() -> Self {
        Self(std::array::from_fn(|_| fastrand::u8(..)))
    }

    /// For a save that is repeated by sending the same request again. The first half stands for the lock and fence.
    pub fn of_request(lock: LockId, fence: Fence, body: &[u8]) -> Self {
        let place = xxhash_rust::xxh3::xxh3_64_with_seed(lock.0.as_bytes(), fence.0.cast_unsigned());
        let ([a, b, c, ..], [d, e, f, ..]) =
            (place.to_le_bytes(), xxhash_rust::xxh3::xxh3_64_with_seed(body, place).to_le_bytes());
        Self([a, b, c, d, e, f])
    }

    /// The id of another save in this one's place.
    #[must_use]
    pub fn other(mut self) -> Self {
        self.0[5] ^= 1;
        self
    }

    fn has_place_of(self, other: Self) -> bool {
        self.0[..3] == other.0[..3]
    }
}

/// Names one save.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SaveKey {
    /// The instance.
    pub instance: InstanceId,
    /// The lock that it was made under.
    pub lock: LockId,
    /// The fence that it named.
    pub fence: Fence,
    /// Its id.
    pub id: SaveId,
}

/// What a store remembers that bears on an earlier save.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RecentSaves {
    /// The instance's fence, unless it has been deleted.
    pub fence: Option<Fence>,
    /// The ids of its last [`RecentSaves::KEPT`] saves.
    pub ids: Vec<SaveId>,
    /// If the lock was seized, taken over or deleted with its instance: the fence at that moment.
    pub lost_at: Option<Fence>,
    /// The store's time.
    pub now: Timestamp,
}

impl RecentSaves {
    /// How many save ids an instance keeps.
    pub const KEPT: usize = 16;
}

impl SaveKey {
    /// `Ok` if the save was made, `lock-lost` if it was not, and otherwise `unknown`.
    pub fn outcome(&self, recent: &RecentSaves) -> Result<()> {
        let Self { instance, lock, fence, id } = *self;
        // Every save raises the fence, so none since this one can have been forgotten.
        let remembers_all = |now: Fence| {
            recent.ids.len() < RecentSaves::KEPT || now.0.saturating_sub(fence.0) <= RecentSaves::KEPT as i64
        };
        let doubt = match recent.fence {
            _ if recent.ids.contains(&id) => return Ok(()),
            _ if recent.ids.iter().any(|earlier| earlier.has_place_of(id)) => {
                format!("lock {lock} has made a save at fence {fence} that differs from this one, and that save stands")
            }
            _ if recent.lost_at.is_some_and(|lost_at| lost_at <= fence) => return Err(self.not_saved()),
            Some(now) if remembers_all(now) => return Err(self.not_saved()),
            Some(_) => "it has been saved too often since for the store to tell".to_owned(),
            None => "it does not exist any more".to_owned(),
        };
        Err(Error::new(Code::Unknown, format!("instance {instance} may or may not have had this save: {doubt}")))
    }

    /// The error for a save that is known not to have been made.
    pub fn not_saved(&self) -> Error {
        let Self { instance, lock, fence, .. } = self;
        let message =
            format!("lock {lock} does not hold instance {instance} at fence {fence}; this request was not saved");
        Error::new(Code::LockLost, message)
    }
}
