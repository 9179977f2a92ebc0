use std::fmt;

/// Byte strings, stored end to end.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Strings {
    /// One more than there are strings.
    offsets: Vec<usize>,
    bytes: Vec<u8>,
}

impl Strings {
    /// No strings yet.
    pub fn new() -> Self {
        Self { offsets: vec![0], bytes: Vec::new() }
    }

    /// No strings yet, and room for `count` of them with `length` bytes in all.
    pub fn with_capacity(count: usize, length: usize) -> Self {
        let mut offsets = Vec::with_capacity(count + 1);
        offsets.push(0);
        Self { offsets, bytes: Vec::with_capacity(length) }
    }

    /// The parts of `bytes` between `offsets`, unless those do not rise from 0 to its length.
    pub fn from_offsets(offsets: Vec<usize>, bytes: Vec<u8>) -> Option<Self> {
        let are_sound = offsets.first() == Some(&0) && offsets.last() == Some(&bytes.len()) && offsets.is_sorted();
        are_sound.then_some(Self { offsets, bytes })
    }

    /// Appends one string.
    #[inline]
    pub fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.offsets.push(self.bytes.len());
    }

    /// Appends the first `length` of `bytes` as one string. Copying a fixed number and dropping the excess is faster than
    /// copying a short string exactly.
    #[inline(always)]
    pub fn push_front_of(&mut self, bytes: &[u8], length: usize) {
        const FIXED: usize = 16;
        let end = self.bytes.len() + length;
        match bytes.first_chunk::<FIXED>() {
            Some(fixed) if length <= FIXED => self.bytes.extend_from_slice(fixed),
            _ => self.bytes.extend_from_slice(&bytes[..length]),
        }
        self.bytes.truncate(end);
        self.offsets.push(end);
    }

    /// Appends all of `other`.
    pub fn append(&mut self, other: &Self) {
        let before = self.bytes.len();
        self.bytes.extend_from_slice(&other.bytes);
        self.offsets.extend(other.offsets[1..].iter().map(|end| before + end));
    }

    /// The strings at these positions.
    pub fn part(&self, positions: std::ops::Range<usize>) -> Self {
        let offsets = &self.offsets[positions.start..=positions.end];
        let bytes = self.bytes[offsets[0]..offsets[offsets.len() - 1]].to_vec();
        Self { offsets: offsets.iter().map(|end| end - offsets[0]).collect(), bytes }
    }

    /// The number of strings.
    #[inline]
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Whether there are no strings.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The length of all the strings together.
    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    /// The strings in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + DoubleEndedIterator + Clone {
        self.offsets.windows(2).map(|ends| &self.bytes[ends[0]..ends[1]])
    }
}

impl Default for Strings {
    fn default() -> Self {
        Self::new()
    }
}

impl std::ops::Index<usize> for Strings {
    type Output = [u8];

    #[inline]
    fn index(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index]..self.offsets[index + 1]]
    }
}

impl<S: AsRef<[u8]>> Extend<S> for Strings {
    fn extend<I: IntoIterator<Item = S>>(&mut self, strings: I) {
        let strings = strings.into_iter();
        self.offsets.reserve(strings.size_hint().0);
        strings.for_each(|string| self.push(string.as_ref()));
    }
}

impl<S: AsRef<[u8]>> FromIterator<S> for Strings {
    fn from_iter<I: IntoIterator<Item = S>>(strings: I) -> Self {
        let mut all = Self::new();
        all.extend(strings);
        all
    }
}

impl fmt::Debug for Strings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(String::from_utf8_lossy)).finish()
    }
}
