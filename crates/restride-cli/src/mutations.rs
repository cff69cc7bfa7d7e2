//! Seeded damage to valid text, for testing parsers.

const DEFAULT_CASES: u64 = 2000;

/// Copies of `valid` with a few words or signs dropped, or replaced or joined by `pieces`.
/// `RESTRIDE_TEST_CASES` sets how many.
pub fn mutations(valid: &str, pieces: &[&str]) -> impl Iterator<Item = String> {
    let cases = std::env::var("RESTRIDE_TEST_CASES").map_or(DEFAULT_CASES, |n| n.parse().unwrap());
    let words = valid.as_bytes();
    let words = words.chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric());
    let words = Vec::from_iter(words.map(|word| str::from_utf8(word).unwrap()));
    (0..cases).map(move |seed| {
        let (mut random, mut words) = (fastrand::Rng::with_seed(seed).fork(), words.clone());
        for _ in 0..random.usize(1..=3) {
            let (at, piece) = (random.usize(..words.len()), random.choice(pieces).unwrap());
            match random.u8(..4) {
                0 => words[at] = "",
                1 => words.insert(at, piece),
                _ => words[at] = piece,
            }
        }
        words.concat()
    })
}
