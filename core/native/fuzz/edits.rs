//! The fuzzer's input, read as edits to honest messages. Random bytes would never get past the first point, and
//! proofs differ in every process, so only an edit can be replayed.

/// Each edit is six bytes: which message, what to do, a place, and a number.
pub fn edited(honest: &[Vec<u8>], edits: &[u8]) -> Vec<Vec<u8>> {
    let mut messages = honest.to_vec();
    for &[which, action, a, b, c, d] in edits.as_chunks().0 {
        let message = &mut messages[usize::from(which) % honest.len()];
        let [at, other] = [[a, b], [c, d]].map(|x| usize::from(u16::from_le_bytes(x)) % (message.len() + 1));
        // The sizes of a field element, a scalar, and the points of each group.
        let width = [16, 32, 48, 96][usize::from(action >> 6)];
        let element = |at: usize| at / width * width..message.len().min(at / width * width + width);
        let (here, there) = (element(at), element(other));
        match action % 8 {
            0 => message.truncate(at),
            1 => drop(message.splice(at..at, vec![c; d.into()])),
            2 => drop(message.drain(here)),
            3 => message[here].fill(c),
            4 => drop(message.splice(here, message[there].to_vec())),
            // With c at 0 or 0xc0, this is a group's identity.
            5 => drop(message.splice(here, (0..width).map(|at| if at == 0 { c } else { 0 }))),
            _ => message.iter_mut().skip(at).zip([c, d]).for_each(|(byte, mask)| *byte ^= mask),
        }
    }
    messages
}
