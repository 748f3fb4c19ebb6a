//! The bytes of small records, such as a backup's label: a struct's fields, one after another.

use skipstone_sstable::codec::{Decoder, put_bytes, put_list, put_varint};

use crate::ids::StoreId;

pub(crate) trait Stored: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn get(input: &mut Decoder) -> Option<Self>;

    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }
}

/// Makes a struct [`Stored`], with its fields in the order given.
macro_rules! store_fields {
    ($name:ty: $($field:ident),*) => {
        impl $crate::fields::Stored for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::fields::Stored::put(&self.$field, out);)*
            }

            fn get(input: &mut skipstone_sstable::codec::Decoder) -> Option<Self> {
                Some(Self { $($field: $crate::fields::Stored::get(input)?,)* })
            }
        }
    };
}

pub(crate) use store_fields;

impl Stored for StoreId {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend(self.0.to_le_bytes());
    }

    fn get(input: &mut Decoder) -> Option<Self> {
        input.u128().map(Self)
    }
}

impl Stored for u32 {
    fn put(&self, out: &mut Vec<u8>) {
        put_varint(out, (*self).into());
    }

    fn get(input: &mut Decoder) -> Option<Self> {
        input.varint()?.try_into().ok()
    }
}

impl Stored for u64 {
    fn put(&self, out: &mut Vec<u8>) {
        put_varint(out, *self);
    }

    fn get(input: &mut Decoder) -> Option<Self> {
        input.varint()
    }
}

impl Stored for f64 {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend(self.to_le_bytes());
    }

    fn get(input: &mut Decoder) -> Option<Self> {
        input.u64().map(Self::from_bits)
    }
}

impl Stored for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn get(input: &mut Decoder) -> Option<Self> {
        Some(input.u8()? != 0)
    }
}

impl Stored for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(out, self.as_bytes());
    }

    fn get(input: &mut Decoder) -> Option<Self> {
        Self::from_utf8(input.bytes()?.into()).ok()
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn get(input: &mut Decoder) -> Option<Self> {
        Some((A::get(input)?, B::get(input)?))
    }
}

impl<T: Stored> Stored for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(out, self.as_slice(), |out, item| item.put(out));
    }

    fn get(input: &mut Decoder) -> Option<Self> {
        input.optional(T::get)
    }
}

impl<T: Stored> Stored for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(out, self, |out, item| item.put(out));
    }

    fn get(input: &mut Decoder) -> Option<Self> {
        input.list(T::get)
    }
}
