//! What a node says of PEM files that it cannot use.

use corelog_node::{ClusterSecret, Pem, PemPart, Security, Tls};
use corelog_tests::tls::Authority;

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let ca = Authority::new("ours");
    let (good, other) = (ca.node(&["node"]).0, ca.node(&["node"]).0);
    let with = |change: &dyn Fn(&mut Pem)| {
        let mut pem = good.clone();
        change(&mut pem);
        pem
    };
    let junk = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let unusable = [
        (with(&|pem| pem.certificate.clear()), PemPart::Certificate, "holds no certificate"),
        (with(&|pem| pem.certificate.truncate(100)), PemPart::Certificate, "cut short"),
        (with(&|pem| pem.certificate = junk.into()), PemPart::Certificate, "cannot be used"),
        (with(&|pem| pem.key = pem.certificate.clone()), PemPart::Key, "holds no private key"),
        (with(&|pem| pem.key = other.key.clone()), PemPart::Key, "belong together"),
        (with(&|pem| pem.ca = pem.key.clone()), PemPart::Ca, "holds no certificate"),
        (with(&|pem| pem.ca = junk.into()), PemPart::Ca, "cannot be used"),
    ];
    assert!(unusable.iter().all(|(pem, ..)| Tls::new(pem, false).is_err()));
    let invalid = [
        (ca.expired_node(&["node"]).0, PemPart::Certificate, "has expired"),
        (ca.client(&["node"]).0, PemPart::Certificate, "`corelog cert node`"),
        (with(&|pem| pem.ca = Authority::new("theirs").pem()), PemPart::Certificate, "another CA"),
    ];
    let tls = Tls::new(&good, false).unwrap();
    for (pem, part, fault) in unusable.into_iter().chain(invalid) {
        let error = tls.reload(&pem).unwrap_err();
        assert!(error.part == part && error.to_string().contains(fault), "{error:?}");
    }
}

#[test]
fn debug_output_holds_neither_key_nor_secret() {
    let pem = Authority::new("ours").node(&["node"]).0;
    let (tls, cluster_secret) = (Tls::new(&pem, true).ok(), Some(ClusterSecret::new(b"sesame")));
    let output = format!("{pem:?} {:?}", Security { tls, cluster_secret, ..Security::default() });
    assert!(!output.contains("sesame") && !output.contains(|it: char| it.is_ascii_digit()), "{output}");
}
