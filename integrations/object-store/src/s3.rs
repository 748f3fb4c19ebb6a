//! From an `s3://` address and the environment to a client for that bucket.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::{BackoffConfig, RetryConfig};
use skipstone::{Error, Result};

use crate::client::Location;

const SCHEME: &str = "s3://";

/// A request is tried again up to five times, and not once 90 s have passed. Each try has 30 s.
const RETRIES: RetryConfig = RetryConfig {
    max_retries: 5,
    retry_timeout: Duration::from_secs(90),
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(200),
        max_backoff: Duration::from_secs(5),
        base: 2.0,
    },
};

pub fn is_url(text: &str) -> bool {
    text.get(..SCHEME.len()).is_some_and(|scheme| scheme.eq_ignore_ascii_case(SCHEME))
}

pub fn locate(url: &str) -> Result<Location> {
    let (bucket, prefix) = parse(url)?;
    let mut builder = from_variables().with_bucket_name(bucket).with_retry(RETRIES);
    check_credentials(&builder)?;
    let endpoint =
        [Key::S3Endpoint, Key::Endpoint].iter().find_map(|it| builder.get_config_value(it));
    match endpoint.as_deref().map(|url| url.split_once("://").map(|parts| parts.0)) {
        None | Some(Some("https")) => {}
        // Whoever names a server with `http://` has asked for it.
        Some(Some("http")) => builder = builder.with_allow_http(true),
        Some(_) => return Err(invalid("AWS_ENDPOINT_URL must start with https:// or http://")),
    }
    let url = format!("{SCHEME}{bucket}/{prefix}").trim_end_matches('/').into();
    let connect = move || {
        // This fails if the program has chosen its cryptography already, and then that is used.
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds in seconds")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Ok(Arc::new(builder.clone().build()?) as _)
    };
    Ok(Location { url, prefix, connect: Arc::new(connect) })
}

/// As [`AmazonS3Builder::from_env`], but a variable that is empty counts as unset. That would take an
/// empty path to a container's credentials as a reason to ask for them.
fn from_variables() -> AmazonS3Builder {
    let settings = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| name.starts_with("AWS_"))?.to_ascii_lowercase();
        Some((name.parse().ok()?, value.into_string().ok().filter(|value| !value.is_empty())?))
    });
    settings.fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value))
}

/// The errors don't repeat the address, which may have had a secret put in it.
fn parse(url: &str) -> Result<(&str, Path)> {
    let rest = if is_url(url) { &url[SCHEME.len()..] } else { "" };
    let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
    if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    {
        return Err(invalid(
            "an address in object storage is s3://BUCKET/PATH, with no credentials or port; \
             those go in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL",
        ));
    }
    let path = Path::parse(path.trim_end_matches('/')).map_err(|_| {
        invalid("no part of the PATH in s3://BUCKET/PATH may be empty, . or .., or hold a control character")
    })?;
    Ok((bucket, path))
}

/// Without credentials `object_store` would ask the machine's metadata service, so this refuses first.
fn check_credentials(builder: &AmazonS3Builder) -> Result<()> {
    let value = |key: &Key| builder.get_config_value(key);
    let secrets = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token];
    if secrets.iter().filter_map(value).any(|text| text.contains(char::is_control)) {
        return Err(invalid("an AWS credential holds a line break or another control character"));
    }
    let sources: [&[Key]; 4] = [
        &[Key::AccessKeyId, Key::SecretAccessKey],
        &[Key::WebIdentityTokenFile, Key::RoleArn],
        &[Key::ContainerCredentialsRelativeUri],
        &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
    ];
    let has_source = sources.iter().any(|keys| keys.iter().all(|key| value(key).is_some()));
    let is_public = value(&Key::SkipSignature).is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let wants_metadata =
        std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|it| it.eq_ignore_ascii_case("false"));
    if has_source || is_public || wants_metadata {
        return Ok(());
    }
    Err(invalid(
        "there are no credentials for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
         or AWS_SKIP_SIGNATURE=true for a public bucket, \
         or AWS_EC2_METADATA_DISABLED=false to ask this machine's metadata service",
    ))
}

fn invalid(message: &str) -> Error {
    Error::InvalidInput(message.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_bucket_and_a_path() {
        let parsed = |url| parse(url).map(|(bucket, path)| format!("{bucket} {path}")).ok();
        assert_eq!(parsed("s3://lists/a/b c").unwrap(), "lists a/b c");
        assert_eq!(parsed("S3://lists/a//").unwrap(), "lists a");
        assert_eq!(parsed("s3://lists").unwrap(), "lists ");
        for url in ["s3://", "s3:///a", "s3://lists/a//b", "s3://lists/../b", "gs://lists", "é"] {
            assert_eq!(parsed(url), None, "{url}");
        }
        assert!(!parse("s3://id:hush/hush@lists/a").unwrap_err().to_string().contains("hush"));
    }
}
