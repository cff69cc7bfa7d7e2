//! A tuning file of each released format opens, with nothing lost.

use restride::{SizeClass, Tuning};

const VERSION_1: &str = include_str!("tuning-version-1.toml");

#[test]
fn the_first_format_opens_whole() {
    // Written out, so that the test also runs away from the checkout.
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, VERSION_1).unwrap();
    let opened = Tuning::from_file(&file).unwrap();

    let mut expected = Tuning::default();
    for (class, value) in [
        (SizeClass::Block, 64),
        (SizeClass::Grid, 96),
        (SizeClass::Tile, 16),
        (SizeClass::Threshold, 1000),
    ] {
        expected.set_default(class, value).unwrap();
    }
    expected.set("scale.BLOCK", 512).unwrap();
    expected.set("scale.LIMIT", 0).unwrap();
    let table: toml::Table = VERSION_1.parse().unwrap();
    for (name, value) in table["sizes"].as_table().unwrap() {
        let value = value.as_integer().unwrap() as usize;
        expected.set(name, value).unwrap();
        let in_force = opened.sizes().find(|size| size.0 == name);
        assert_eq!(in_force.map(|size| size.2), Some(value), "{name}");
    }
    assert_eq!(opened, expected);
}
