//! Fixed embeddings, as in SyntaxNet's DRAGNN.

use itertools::Itertools;
use tfport_tensor::{DType, Tensor, element_count};

use crate::bag::{Term, accumulate};
use crate::error::{RunError, bail, ensure};
use crate::source::Source;

/// A group of slots that share a matrix, or that pass their ids through.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Channel {
    name: String,
    size: usize,
    /// The vocabulary's size and the embedding's dimension.
    matrix: Option<[usize; 2]>,
}

impl Channel {
    /// `size` slots, each a weighted sum of rows of a `[vocabulary_size, embedding_dim]` matrix.
    pub fn embedded(name: impl Into<String>, size: usize, vocabulary_size: usize, embedding_dim: usize) -> Self {
        Self { name: name.into(), size, matrix: Some([vocabulary_size, embedding_dim]) }
    }

    /// `size` slots, each of exactly one id.
    pub fn ids(name: impl Into<String>, size: usize) -> Self {
        Self { name: name.into(), size, matrix: None }
    }

    /// Checks the channel, which is number `index` of `component`, and finds its matrix if it has one. The
    /// matrix may have a spare last row.
    fn locate_matrix(
        &self,
        component: &str,
        index: usize,
        find: &mut dyn FnMut(&str) -> Option<Tensor>,
    ) -> Result<Option<Tensor>, RunError> {
        let place = self.describe(component);
        ensure!(
            (1..=i32::MAX as usize).contains(&self.size),
            "{place} must have from 1 to 2^31 - 1 slots, not {}",
            self.size
        );
        let Some([rows, columns]) = self.matrix else { return Ok(None) };
        let training = format!("{component}/fixed_embedding_matrix_{index}");
        let trimmed = format!("{training}/trimmed");
        for (name, rows) in [(&trimmed, rows), (&training, rows.saturating_add(1))] {
            if let Some(matrix) = find(name) {
                let (dtype, shape) = (matrix.dtype(), matrix.shape());
                let fits = dtype == DType::F32 && shape == [rows, columns];
                ensure!(fits, "{place} needs `{name}` to be float32[{rows}, {columns}], but it is {dtype}{shape:?}");
                return Ok(Some(matrix));
            }
        }
        bail!("{place} has no matrix: there is neither `{trimmed}` nor `{training}`");
    }

    fn describe(&self, component: &str) -> String {
        format!("channel `{}` of component `{component}`", self.name)
    }
}

/// One id in one slot of a channel.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Feature {
    slot: i64,
    id: i64,
    weight: f32,
}

impl Feature {
    /// `slot` counts from 0 within the feature's channel.
    pub fn new(slot: i64, id: i64, weight: f32) -> Self {
        Self { slot, id, weight }
    }
}

/// The result in one slot.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Slot<'a> {
    /// Of an embedded channel.
    Embedding(&'a [f32]),
    /// Of a channel that passes ids through.
    Id(i32),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Filling {
    Nothing,
    /// One feature of weight 1.
    Id(usize),
    Sum,
}

#[derive(Debug)]
struct Bound {
    channel: Channel,
    matrix: Option<Tensor>,
    first_slot: usize,
    fillings: Vec<Filling>,
    /// A row per slot, and a last one that stays zero.
    sums: Vec<f32>,
}

/// The channels of one component, with the storage that their results reuse.
///
/// ```
/// use tfport_runtime::{Channel, Feature, FixedEmbeddings, Slot, Tensor};
///
/// let matrix = Tensor::new(&[3, 2], vec![1f32, 2., 3., 4., 5., 6.])?;
/// let channels = [Channel::embedded("words", 2, 3, 2), Channel::ids("labels", 1)];
/// let mut tagger = FixedEmbeddings::new("tagger", &channels, |name| {
///     (name == "tagger/fixed_embedding_matrix_0/trimmed").then(|| matrix.clone())
/// })?;
/// let words = [Feature::new(1, 0, 0.5), Feature::new(1, 2, 1.0)];
/// let slots = tagger.embed(&[&words, &[Feature::new(0, 7, 1.0)]])?;
/// assert!(slots.iter().eq([Slot::Embedding(&[0., 0.]), Slot::Embedding(&[5.5, 7.]), Slot::Id(7)]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct FixedEmbeddings {
    component: String,
    channels: Vec<Bound>,
}

impl FixedEmbeddings {
    /// Channel `i` asks `variables` for `COMPONENT/fixed_embedding_matrix_i/trimmed`, or else for a training
    /// checkpoint's `COMPONENT/fixed_embedding_matrix_i`, whose spare last row is dropped.
    pub fn new(
        component: &str,
        channels: &[Channel],
        mut variables: impl FnMut(&str) -> Option<Tensor>,
    ) -> Result<Self, RunError> {
        let mut first_slot = 0;
        let bind = |(index, channel): (usize, &Channel)| {
            let matrix = channel.locate_matrix(component, index, &mut variables)?;
            let floats = element_count(&[channel.size + 1, channel.matrix.map_or(0, |[_, columns]| columns)])?;
            let (Ok(sums), Some(fillings)) =
                (bytemuck::try_zeroed_vec(floats), try_repeat(Filling::Nothing, channel.size))
            else {
                bail!("there is no memory for the slots of {}", channel.describe(component));
            };
            first_slot += channel.size;
            Ok::<_, RunError>(Bound {
                channel: channel.clone(),
                matrix,
                first_slot: first_slot - channel.size,
                fillings,
                sums,
            })
        };
        Ok(Self { component: component.into(), channels: channels.iter().enumerate().map(bind).try_collect()? })
    }

    /// Changes the channels. After a failure the old ones stay in force.
    pub fn reconfigure(
        &mut self,
        component: &str,
        channels: &[Channel],
        variables: impl FnMut(&str) -> Option<Tensor>,
    ) -> Result<(), RunError> {
        *self = Self::new(component, channels, variables)?;
        Ok(())
    }

    /// The number of slots in all channels together.
    pub fn slots(&self) -> usize {
        self.channels.last().map_or(0, |last| last.first_slot + last.channel.size)
    }

    /// Fills every slot from each channel's features, which may come in any order. Allocates nothing.
    pub fn embed(&mut self, features: &[&[Feature]]) -> Result<Embedded<'_>, RunError> {
        let (component, count) = (&self.component, self.channels.len());
        ensure!(features.len() == count, "component `{component}` has {count} channels, not {}", features.len());
        for (bound, features) in self.channels.iter_mut().zip(features) {
            if let Err(problem) = bound.fill(features) {
                bail!("{}: {problem}", bound.channel.describe(component));
            }
        }
        Ok(Embedded(self))
    }
}

fn try_repeat<T: Clone>(value: T, count: usize) -> Option<Vec<T>> {
    let mut all = Vec::new();
    all.try_reserve_exact(count).ok()?;
    all.resize(count, value);
    Some(all)
}

impl Bound {
    fn fill(&mut self, features: &[Feature]) -> Result<(), RunError> {
        let (size, embedded) = (self.channel.size, self.matrix.is_some());
        let [ids, columns] = self.channel.matrix.unwrap_or([i32::MAX as usize + 1, 0]);
        self.fillings.fill(Filling::Nothing);
        for &Feature { slot, id, weight } in features {
            ensure!((slot as u64) < size as u64, "slot {slot} is not in [0, {size})");
            ensure!((id as u64) < ids as u64, "id {id} in slot {slot} is not in [0, {ids})");
            let filling = &mut self.fillings[slot as usize];
            ensure!(embedded || weight == 1.0, "the weight in slot {slot} must be 1, not {weight}");
            ensure!(embedded || *filling == Filling::Nothing, "slot {slot} has two ids");
            *filling =
                if *filling == Filling::Nothing && weight == 1.0 { Filling::Id(id as usize) } else { Filling::Sum };
        }
        let Some(matrix) = &self.matrix else {
            return match self.fillings.iter().position(|filling| *filling == Filling::Nothing) {
                Some(slot) => bail!("slot {slot} has no id"),
                None => Ok(()),
            };
        };
        for slot in self.fillings.iter().positions(|filling| *filling == Filling::Sum) {
            self.sums[slot * columns..][..columns].fill(0.0);
        }
        let term = |index: usize| {
            let Feature { slot, weight, .. } = features[index];
            (self.fillings[slot as usize] == Filling::Sum).then_some(Term { bag: slot as usize, weight })
        };
        accumulate(
            Source::Tensor(matrix).rows(columns),
            features.len(),
            |index| features[index].id as usize,
            term,
            &mut self.sums,
        );
        Ok(())
    }

    fn slot(&self, slot: usize) -> Slot<'_> {
        let columns = self.channel.matrix.map_or(0, |[_, columns]| columns);
        let (rows, row) = match (self.fillings[slot], &self.matrix) {
            (Filling::Id(id), None) => return Slot::Id(id as i32),
            (Filling::Id(id), Some(matrix)) => (matrix.as_slice().expect("the matrix was checked to be float32"), id),
            (Filling::Sum, _) => (&self.sums[..], slot),
            (Filling::Nothing, _) => (&self.sums[..], self.channel.size),
        };
        Slot::Embedding(&rows[row * columns..][..columns])
    }
}

/// The results of [`FixedEmbeddings::embed`]. Slots are numbered across the channels, in order.
#[derive(Debug, Clone, Copy)]
pub struct Embedded<'a>(&'a FixedEmbeddings);

impl<'a> Embedded<'a> {
    /// One slot's result, if there is such a slot.
    pub fn get(self, slot: usize) -> Option<Slot<'a>> {
        let bound = self.0.channels.iter().find(|bound| slot < bound.first_slot + bound.channel.size)?;
        Some(bound.slot(slot - bound.first_slot))
    }

    /// Every slot's result.
    pub fn iter(self) -> impl Iterator<Item = Slot<'a>> {
        self.0.channels.iter().flat_map(|bound| (0..bound.channel.size).map(|slot| bound.slot(slot)))
    }
}
