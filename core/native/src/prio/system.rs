//! What a proof system does for one report.

use super::circuit::F;

pub const SEED: usize = 32;

pub type Key = [u8; SEED];
pub type Nonce = [u8; 16];
/// What an aggregator keeps, and what it tells the others.
pub type Reply = (Vec<u8>, Vec<u8>);

pub trait ProofSystem: Send + Sync {
    fn share_bytes(&self, index: usize) -> usize;
    fn message_bytes(&self) -> [usize; 2];
    /// A share for each aggregator.
    fn shard(&self, wires: Vec<F>, nonce: &Nonce, coins: &[u8]) -> Option<Vec<Vec<u8>>>;
    fn query(&self, index: usize, key: &Key, nonce: &Nonce, share: &[u8]) -> Option<Reply>;
    /// The state that this leaves is the share of the wires.
    fn respond(&self, index: usize, state: &[u8], messages: &[&[u8]]) -> Option<Reply>;
    fn decide(&self, messages: &[&[u8]]) -> bool;
}
