//! Checked reading and plain writing of fields.

use super::{Malformed, VERSION};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const _: () = assert!(cfg!(target_endian = "little"), "fields are copied as they lie in memory");

#[derive(Clone, Debug)]
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Starts on a record that opens with the wire version.
    pub fn versioned(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Self(bytes);
        match reader.field()? {
            VERSION => Ok(reader),
            other => Err(Malformed::Version(other)),
        }
    }

    #[inline]
    pub fn field<T: FromBytes>(&mut self) -> Result<T, Malformed> {
        let (value, rest) = T::read_from_prefix(self.0).map_err(|_| Malformed::Truncated)?;
        self.0 = rest;
        Ok(value)
    }

    #[inline]
    pub fn bytes(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed::Truncated)
    }

    pub fn flag(&mut self) -> Result<bool, Malformed> {
        match self.field::<u8>()? {
            value @ (0 | 1) => Ok(value == 1),
            _ => Err(Malformed::Field("flag")),
        }
    }

    pub fn optional<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Option<T>, Malformed> {
        self.flag()?.then(|| read(self)).transpose()
    }

    pub fn blob(&mut self) -> Result<Vec<u8>, Malformed> {
        let len = self.field::<u16>()?;
        Ok(self.bytes(len.into())?.to_vec())
    }

    pub fn text(&mut self) -> Result<String, Malformed> {
        String::from_utf8(self.blob()?).map_err(|_| Malformed::Field("text"))
    }

    pub fn finish<T>(self, value: T) -> Result<T, Malformed> {
        self.0.is_empty().then_some(value).ok_or(Malformed::Trailing)
    }
}

pub(super) struct Writer(pub Vec<u8>);

impl Writer {
    pub fn versioned() -> Self {
        Self(VERSION.as_bytes().to_vec())
    }

    pub fn field<T: IntoBytes + Immutable>(&mut self, value: T) -> &mut Self {
        self.0.extend_from_slice(value.as_bytes());
        self
    }

    pub fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(T, &mut Self)) -> &mut Self {
        self.field(value.is_some());
        if let Some(value) = value {
            write(value, self);
        }
        self
    }

    pub fn blob(&mut self, bytes: &[u8]) -> &mut Self {
        self.field(u16::try_from(bytes.len()).expect("names and addresses are short"));
        self.0.extend_from_slice(bytes);
        self
    }
}
