//! The two facts of an X.509 certificate that rustls does not tell: when it expires, and the usages that it names.

use std::time::Duration;

use rustls::{CertificateError, Error};
use yasna::tags::TAG_UTCTIME;
use yasna::{ASN1Result, BERReader, BERReaderSeq, Tag};

const EXTENDED_KEY_USAGE: &[u64] = &[2, 5, 29, 37];
const SERVER_AUTH: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 1];

pub(super) struct Certificate {
    /// Since the Unix epoch.
    pub not_after: Duration,
    /// Whether its extended key usage has `serverAuth`. `None` if it names no usage at all.
    pub server_auth: Option<bool>,
}

impl Certificate {
    /// Follows `Certificate` and `TBSCertificate` of RFC 5280, section 4.1.
    pub fn parse(der: &[u8]) -> Result<Self, Error> {
        let fields = |fields: &mut BERReaderSeq<'_, '_>| {
            fields.read_optional(|version| version.read_tagged(Tag::context(0), |it| it.read_der()))?;
            // The serial number, the algorithm and the issuer.
            skip(fields, 3)?;
            let not_after =
                fields.next().read_sequence(|validity| skip(validity, 1).and_then(|()| time(validity.next())))?;
            let mut server_auth = None;
            while let Some(field) = fields.read_optional(|it| it.read_tagged_der())? {
                if field.tag() == Tag::context(3) {
                    server_auth = yasna::parse_der(field.value(), read_server_auth)?;
                }
            }
            Ok(Self { not_after, server_auth })
        };
        let whole = |parts: &mut BERReaderSeq<'_, '_>| {
            let certificate = parts.next().read_sequence(fields)?;
            skip(parts, 2).map(|()| certificate)
        };
        yasna::parse_der(der, |reader| reader.read_sequence(whole)).map_err(|_| CertificateError::BadEncoding.into())
    }
}

/// TLS accepts a certificate that names no usage for every purpose. Some authorities issue those to clients, so a
/// node's must name `serverAuth`.
pub(crate) fn check_node_usage(der: &[u8]) -> Result<(), Error> {
    let is_nodes = Certificate::parse(der)?.server_auth == Some(true);
    is_nodes.then_some(()).ok_or(CertificateError::InvalidPurpose.into())
}

fn skip(sequence: &mut BERReaderSeq<'_, '_>, count: usize) -> ASN1Result<()> {
    (0..count).try_for_each(|_| sequence.next().read_der().map(drop))
}

fn time(reader: BERReader<'_, '_>) -> ASN1Result<Duration> {
    let seconds = match reader.lookahead_tag()? {
        TAG_UTCTIME => reader.read_utctime()?.datetime().unix_timestamp(),
        _ => reader.read_generalized_time()?.datetime().unix_timestamp(),
    };
    Ok(Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

fn read_server_auth(extensions: BERReader<'_, '_>) -> ASN1Result<Option<bool>> {
    let mut server_auth = None;
    extensions.read_sequence_of(|extension| {
        extension.read_sequence(|fields| {
            let id = fields.next().read_oid()?;
            fields.read_optional(|it| it.read_bool())?;
            let value = fields.next().read_bytes()?;
            if id.components() == EXTENDED_KEY_USAGE {
                let usages = yasna::parse_der(&value, |usages| usages.collect_sequence_of(|usage| usage.read_oid()))?;
                server_auth = Some(usages.iter().any(|usage| usage.components() == SERVER_AUTH));
            }
            Ok(())
        })
    })?;
    Ok(server_auth)
}
