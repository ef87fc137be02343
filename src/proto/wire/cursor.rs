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

/// The blobs of one record so far. One that comes again takes a byte, which keeps the address of a node with
/// many like devices short.
#[derive(Default)]
pub(super) struct Dictionary(Vec<Vec<u8>>);

impl Dictionary {
    /// A first byte below this is a length. From this on it names an earlier blob, unless it is `LONG`.
    const EARLIER: u8 = 128;
    /// A plain blob follows.
    const LONG: u8 = u8::MAX;

    fn find(&self, bytes: &[u8]) -> Option<u8> {
        let mut named = self.0.iter().zip(Self::EARLIER..Self::LONG);
        named.find(|(earlier, _)| *earlier == bytes).map(|(_, number)| number)
    }

    pub fn write(&mut self, out: &mut Writer, bytes: &[u8]) {
        match self.find(bytes) {
            Some(number) => {
                out.field(number);
                return;
            }
            None if bytes.len() < Self::EARLIER.into() => {
                out.field(bytes.len() as u8).0.extend_from_slice(bytes)
            }
            None => _ = out.field(Self::LONG).blob(bytes),
        }
        self.0.push(bytes.into());
    }

    /// It takes only what [`Self::write`] would have written.
    pub fn read(&mut self, input: &mut Reader) -> Result<Vec<u8>, Malformed> {
        let (first, wrong) = (input.field::<u8>()?, Malformed::Field("repeated field"));
        let bytes = match first {
            ..Self::EARLIER => input.bytes(first.into())?.to_vec(),
            Self::LONG => input.blob()?,
            _ => return self.0.get(usize::from(first - Self::EARLIER)).cloned().ok_or(wrong),
        };
        if self.find(&bytes).is_some()
            || (first == Self::LONG && bytes.len() < Self::EARLIER.into())
        {
            return Err(wrong);
        }
        self.0.push(bytes.clone());
        Ok(bytes)
    }

    pub fn text(&mut self, input: &mut Reader) -> Result<String, Malformed> {
        String::from_utf8(self.read(input)?).map_err(|_| Malformed::Field("text"))
    }

    /// It leaves out the zeros at the end.
    pub fn write_field(&mut self, out: &mut Writer, value: impl IntoBytes + Immutable) {
        let bytes = value.as_bytes();
        self.write(
            out,
            &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)],
        );
    }

    pub fn field<T: FromBytes>(&mut self, input: &mut Reader) -> Result<T, Malformed> {
        let mut bytes = self.read(input)?;
        let is_trimmed = bytes.last() != Some(&0);
        bytes.resize(bytes.len().max(size_of::<T>()), 0);
        T::read_from_bytes(&bytes).ok().filter(|_| is_trimmed).ok_or(Malformed::Field("length"))
    }
}
