//! Finds a fixed access key, in the environment or in a credentials file. object_store reads no such file.

use std::collections::HashMap;
use std::path::Path;

use gpuledger_model::config::Archive;
use object_store::aws::AwsCredential;

use super::{Environment, read_text};

/// Looks in `credentials_file`, then in the variables, and then in the file that AWS's own tools read. Returns `None`
/// if none of those exists.
pub(super) fn find(settings: &Archive, variable: Environment) -> Result<Option<AwsCredential>, String> {
    let profile = variable("AWS_PROFILE").unwrap_or_else(|| "default".to_owned());
    let from_file = |path: &Path| {
        read(path, &profile).map(Some).map_err(|cause| format!("the credentials in {}: {cause}", path.display()))
    };
    if let Some(path) = &settings.credentials_file {
        return from_file(path);
    }

    match (variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY")) {
        (Some(key_id), Some(secret_key)) => {
            return validate(AwsCredential { key_id, secret_key, token: variable("AWS_SESSION_TOKEN") }).map(Some);
        }
        (None, None) => {}
        _ => return Err("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set".to_owned()),
    }

    if let Some(path) = variable("AWS_SHARED_CREDENTIALS_FILE") {
        return from_file(Path::new(&path));
    }
    match variable("HOME").map(|home| Path::new(&home).join(".aws/credentials")) {
        Some(path) if path.exists() => from_file(&path),
        _ => Ok(None),
    }
}

/// Refuses a key that could not go into a header.
fn validate(key: AwsCredential) -> Result<AwsCredential, String> {
    let is_word = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic());
    if is_word(&key.key_id) && is_word(&key.secret_key) && key.token.as_deref().is_none_or(is_word) {
        Ok(key)
    } else {
        Err("a key or a session token must be one word of ASCII".to_owned())
    }
}

/// Reads one profile of a file in the form of `~/.aws/credentials`. No error quotes a line, which may hold a secret.
fn read(path: &Path, profile: &str) -> Result<AwsCredential, String> {
    let text = read_text(path)?;
    let mut section = "default";
    let mut values = HashMap::new();
    for (index, line) in text.lines().map(str::trim).enumerate() {
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            section = name.trim();
        } else if !line.is_empty() && !line.starts_with(['#', ';']) {
            let (key, value) =
                line.split_once('=').ok_or_else(|| format!("line {} is not of the form `key = value`", index + 1))?;
            if section == profile && !value.trim().is_empty() {
                values.insert(key.trim().to_ascii_lowercase(), value.trim().to_owned());
            }
        }
    }

    let required = |key: &str| values.get(key).cloned().ok_or_else(|| format!("the profile {profile:?} has no {key}"));
    validate(AwsCredential {
        key_id: required("aws_access_key_id")?,
        secret_key: required("aws_secret_access_key")?,
        token: values.get("aws_session_token").cloned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the key's id, its secret and its token, with spaces between them.
    fn found(file: Option<&Path>, variables: &[(&str, &str)]) -> Result<String, String> {
        let settings = Archive { credentials_file: file.map(Path::to_owned), ..Archive::default() };
        let variable =
            |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
        Ok(match find(&settings, &variable)? {
            Some(key) => format!("{} {} {}", key.key_id, key.secret_key, key.token.as_deref().unwrap_or("-")),
            None => "none".to_owned(),
        })
    }

    #[test]
    fn a_named_file_comes_before_the_variables_and_those_before_the_usual_file() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(".aws/credentials");
        let home = ("HOME", folder.path().to_str().unwrap());
        assert_eq!(found(None, &[home]).unwrap(), "none");

        std::fs::create_dir(file.parent().unwrap()).unwrap();
        let text = "\u{feff}# keys\r\n[default]\r\naws_access_key_id = a\r\naws_secret_access_key=b=\r\n\
                    [east]\r\nAWS_ACCESS_KEY_ID=c\r\naws_secret_access_key = d\r\naws_session_token = e\r\n";
        std::fs::write(&file, text).unwrap();
        let variables = [home, ("AWS_ACCESS_KEY_ID", "x"), ("AWS_SECRET_ACCESS_KEY", "y")];
        assert_eq!(found(Some(&file), &variables).unwrap(), "a b= -");
        assert_eq!(found(None, &variables).unwrap(), "x y -");
        assert_eq!(found(None, &[home, ("AWS_PROFILE", "east")]).unwrap(), "c d e");
        assert!(found(None, &variables[..2]).unwrap_err().contains("only one of"));
        assert!(
            found(None, &[home, ("AWS_PROFILE", "west")]).unwrap_err().contains("\"west\" has no aws_access_key_id")
        );

        std::fs::write(&file, "\nsecret-by-itself").unwrap();
        let error = found(Some(&file), &[]).unwrap_err();
        assert!(error.contains("line 2") && !error.contains("secret-by-itself"), "{error}");
    }
}
