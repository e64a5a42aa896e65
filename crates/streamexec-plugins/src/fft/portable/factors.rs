//! Splits a length into passes, and a pass into butterflies.

/// The longest pass. It takes up to 21 KiB of shared memory, and OpenCL promises 32.
pub(super) const MAX_POINTS: usize = 128;

/// Takes each of `radices` out of `length` as often as it goes. Gives `None` if anything is left.
fn factors(mut length: usize, radices: &[usize]) -> Option<Vec<usize>> {
    let mut found = Vec::new();
    for &radix in radices {
        while length > 1 && length.is_multiple_of(radix) {
            found.push(radix);
            length /= radix;
        }
    }
    (length == 1).then_some(found)
}

/// The fewest passes that make up `length`, about equally long. It has none with a prime factor above 7.
pub(super) fn passes(length: usize) -> Option<Vec<usize>> {
    let primes = factors(length, &[7, 5, 3, 2])?;
    (1..=primes.len().max(1)).find_map(|count| {
        let mut passes = vec![1; count];
        for prime in &primes {
            *passes.iter_mut().min()? *= prime;
        }
        passes.iter().all(|pass| *pass <= MAX_POINTS).then_some(passes)
    })
}

/// The radices of a pass's butterflies, a byte each. No pass has more than four.
///
/// Four bits would do, but Oclgrind runs a `switch` on so narrow an integer wrongly.
pub(super) fn radices(pass: usize) -> usize {
    let radices = factors(pass, &[8, 4, 2, 3, 5, 7]).unwrap_or_default();
    radices.into_iter().fold(0, |packed, radix| packed << 8 | radix)
}

/// A length of at least `least` that has passes: a power of two times 1, 3, 5 or 7.
pub(super) fn padded(least: usize) -> usize {
    let each = [1, 3, 5, 7].map(|odd| odd * least.div_ceil(odd).next_power_of_two());
    each.into_iter().fold(usize::MAX, usize::min)
}
