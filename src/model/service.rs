//! Where an instance's host is mounted: a site name and a virtual path.

use std::{fmt, str::FromStr, sync::Arc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::{
    CommandId, Error, Result, ServiceId,
    blank::{is_blank, visible_name},
    limits,
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The form in which site names are compared: letter case, space around them and invisible characters do not count.
pub fn site_key(name: &str) -> String {
    visible_name(name).to_lowercase()
}

/// A path under a site's URL, such as `/orders`. It cannot lead outside that URL.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct VirtualPath(String);

impl VirtualPath {
    /// The path as it was given, without space around it.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The form in which paths are compared: one slash before each segment, or `/` alone.
    pub fn normalized(&self) -> String {
        format!("/{}", self.segments().collect::<Vec<_>>().join("/"))
    }

    /// What to append to a URL: a slash and the percent-encoding of each segment. Empty for the root.
    pub fn encoded(&self) -> String {
        self.segments().map(|segment| format!("/{}", utf8_percent_encode(segment, ESCAPED))).collect()
    }

    fn segments(&self) -> impl Iterator<Item = &str> {
        self.0.split('/').filter(|segment| !segment.is_empty())
    }

    /// The leading slash does not count, or the normalized form of a path could be too long to read back.
    pub(super) fn check(&self) -> Result<()> {
        limits::check_text("the virtual path", self.0.strip_prefix('/').unwrap_or(&self.0), limits::NAME_BYTES)
    }

    fn confined(text: String) -> Result<Self> {
        if climbs(&text) {
            return Err(Error::invalid(format!(
                "the virtual path {} has a \".\" or \"..\" segment",
                limits::quoted(&text)
            )));
        }
        let inner = text.trim_matches(|c| c == '/' || is_blank(c));
        // `/.. ` is a name like any other only as long as it keeps its space.
        let is_padded = inner != text.trim_matches('/') && !climbs(inner);
        Ok(Self(if is_padded { format!("/{inner}") } else { text }))
    }
}

/// Encoding is no help here: clients and servers resolve `%2e%2e` too, and some treat `\` as `/`.
fn climbs(path: &str) -> bool {
    path.split(['/', '\\']).any(|segment| segment == "." || segment == "..")
}

impl TryFrom<String> for VirtualPath {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::confined(text).and_then(|path| path.check().map(|()| path))
    }
}

/// The length is left to the check of the whole instance, since an error from here could not have the code `too-large`.
impl<'de> Deserialize<'de> for VirtualPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::confined(String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl FromStr for VirtualPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for VirtualPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A site name and a virtual path: the property bag that travels with a command.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Service {
    /// The name of a `[[site]]` in a daemon's settings.
    pub site: String,
    /// Where the host is mounted under that site.
    pub path: VirtualPath,
}

impl Service {
    /// Checks both parts, and drops the space around them.
    pub fn new(site: &str, path: &str) -> Result<Self> {
        let site = visible_name(site);
        limits::check_name("the site name", &site)?;
        Ok(Self { site, path: path.parse()? })
    }

    /// Whether the two lead to the same hosts, however each is spelt.
    pub fn is_same(&self, other: &Self) -> bool {
        site_key(&self.site) == site_key(&other.site) && self.path.normalized() == other.path.normalized()
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.site, self.path.normalized())
    }
}

/// A service that the store has seen an instance of.
#[derive(Debug, Clone, PartialEq)]
pub struct KnownService {
    /// The store's short name for it, which signals use. After a restore it may name another service.
    pub id: ServiceId,
    /// Its site and path.
    pub service: Arc<Service>,
    /// The last of its commands in the queue, in any state.
    pub newest_command: Option<CommandId>,
    /// Whether some of the live hosts that have declared it pull, and none waits to be called.
    pub only_pulled: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_encoded_segment_by_segment() {
        let path: VirtualPath = "orders//eu west/a?b#c%2e/".parse().unwrap();
        assert_eq!(path.encoded(), "/orders/eu%20west/a%3Fb%23c%252e");
        assert_eq!(path.normalized(), "/orders/eu west/a?b#c%2e");
        assert_eq!("/".parse::<VirtualPath>().unwrap().encoded(), "");
    }

    #[test]
    fn space_and_invisible_characters_are_no_part_of_a_service() {
        let clean = Service::new("my shop", "/orders");
        assert_eq!(Service::new(" my shop\r", " /orders/ "), clean);
        assert_eq!(Service::new("\u{feff}my\u{a0}sh\u{ad}op", "orders\u{200b}"), clean);
        assert_eq!(site_key(" Shop\u{200b} "), "shop");
        assert!(Service::new(" ", "/").is_err());
    }

    #[test]
    fn a_path_cannot_climb() {
        for path in ["..", "/a/../../b", "/a/./b", "a\\..\\b"] {
            assert!(path.parse::<VirtualPath>().is_err(), "{path}");
        }
    }
}
