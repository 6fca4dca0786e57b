//! The ids and times that replies carry.

use std::time::SystemTime;

/// Tells replies apart. It is no secret, since the generator can be predicted.
pub fn random_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}
