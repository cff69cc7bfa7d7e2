//! Errors are non-exhaustive, so a test outside the library cannot build one to compare with.

/// Asserts that a `Result` is this variant of `restride::Error`, with these values in its fields.
macro_rules! assert_error {
    ($outcome:expr, $variant:ident { $($field:ident: $value:expr),+ $(,)? } $(,)?) => {{
        let error = $outcome.map(drop).expect_err("it should have failed");
        $(match &error {
            restride::Error::$variant { $field: found, .. } => {
                assert_eq!(*found, $value, "in {error:?}")
            }
            _ => panic!("expected {}, but got {error:?}", stringify!($variant)),
        })+
    }};
}
