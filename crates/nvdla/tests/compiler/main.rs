//! Compiles networks, runs the loadables on the simulator with all its checks, and compares with the reference.

mod generator;
mod harness;
mod limits;
mod published;
mod refusals;
mod rewrites;
mod sums;

#[test]
fn random_networks_equal_the_reference() {
    let count = std::env::var("TENON_TEST_GRAPHS").map_or(300, |count| count.parse().unwrap());
    let failures: Vec<_> =
        (0..count).filter_map(|seed| harness::check(&format!("seed{seed}"), &generator::network(seed)).err()).collect();
    assert!(
        failures.is_empty(),
        "{} of {count} failed, among them:\n{}",
        failures.len(),
        failures[..failures.len().min(12)].join("\n")
    );
}
