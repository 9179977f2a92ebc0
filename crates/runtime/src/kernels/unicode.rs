//! Between UTF-8 and code points.

use tfport_ir::op::Malformed;
use tfport_tensor::Tensor;

use super::text::generate;
use crate::error::{Result, bail, ensure};
use crate::memory::Memory;
use crate::ragged;

/// With `controls_too`, the characters below the space count as malformed, though they are never an error.
pub(super) fn decode(memory: &mut Memory, x: &Tensor, malformed: Malformed, controls_too: bool) -> Result<[Tensor; 3]> {
    let strings = x.as_strings()?;
    memory.admit(strings.byte_len(), size_of::<i32>() + size_of::<i64>())?;
    let (mut splits, mut points, mut offsets) = (vec![0i64], Vec::new(), Vec::new());
    let stand_in = match malformed {
        Malformed::Replace(replacement) => Some(replacement),
        Malformed::Fail => Some(char::REPLACEMENT_CHARACTER),
        Malformed::Skip => None,
    };
    for (index, string) in strings.iter().enumerate() {
        let mut start = 0;
        for chunk in string.utf8_chunks() {
            let broken = !chunk.invalid().is_empty();
            ensure!(
                !broken || malformed != Malformed::Fail,
                "the string {} is not valid UTF-8",
                x.describe_element(index)
            );
            let valid = chunk
                .valid()
                .char_indices()
                .map(|(at, c)| (at, if controls_too && c < ' ' { stand_in } else { Some(c) }));
            for (at, character) in valid.chain(broken.then_some((chunk.valid().len(), stand_in))) {
                points.extend(character.map(|character| character as i32));
                offsets.extend(character.map(|_| (start + at) as i64));
            }
            start += chunk.valid().len() + chunk.invalid().len();
        }
        splits.push(points.len() as i64);
    }
    Ok([
        memory.collect(&[splits.len()], splits)?,
        memory.collect(&[points.len()], points)?,
        memory.collect(&[offsets.len()], offsets)?,
    ])
}

pub(super) fn encode(memory: &mut Memory, x: &Tensor, splits: &Tensor, malformed: Malformed) -> Result<Tensor> {
    ragged::validate(&[splits], x.shape())?;
    let (points, splits) = (x.as_slice::<i32>()?, splits.as_slice::<i64>()?);
    ensure!(
        splits[0] == 0 && splits[splits.len() - 1] as usize == points.len(),
        "the splits must cover all {} code points",
        points.len()
    );
    generate(memory, &[splits.len() - 1], &mut |_, row, out| {
        for &point in &points[splits[row] as usize..splits[row + 1] as usize] {
            let character = match (char::from_u32(point.cast_unsigned()), malformed) {
                (Some(character), _) | (None, Malformed::Replace(character)) => character,
                (None, Malformed::Skip) => continue,
                (None, Malformed::Fail) => bail!("{point} is not a Unicode character"),
            };
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
        Ok(())
    })
}
