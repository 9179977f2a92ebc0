//! The flags of `convert --to vespa`.

use tfport::VespaOptions;
use tfport_convert::ANY_NAME;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Constants {
    /// Vespa's binary format: a third of the size, and quicker to load
    Binary,
    /// The format that Vespa documents
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Cells {
    /// As the model has them
    Float,
    /// Half the size, and 8 bits of each number
    Bfloat16,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("document side").args(["bind", "retrieve"]).multiple(true)))]
#[command(next_help_heading = "Vespa")]
pub struct VespaFlags {
    /// The schema that gets the rank profile
    #[arg(long)]
    schema: Option<String>,
    /// Reads an input from attribute(FIELD), query(NAME) or any expression; may be given more than once
    #[arg(long, value_name = "PORT=FEATURE", value_parser = binding)]
    bind: Vec<(String, String)>,
    /// Stores what depends only on attributes in a tensor field, which `encode --documents` fills
    #[arg(long, requires = "document side")]
    precompute: bool,
    /// Indexes the document side of this dot product or cosine, or makes documents of an index inside the model
    #[arg(long, value_name = "OUTPUT")]
    retrieve: Option<String>,
    /// The cells of tables and of precomputed vectors
    #[arg(long, value_name = "TYPE", default_value = "float")]
    cells: Cells,
    /// How weights are stored
    #[arg(long, value_name = "FORMAT", default_value = "binary")]
    constants: Constants,
}

fn binding(text: &str) -> Result<(String, String), &'static str> {
    let (port, feature) = text.split_once('=').ok_or("write PORT=FEATURE, as in price=attribute(price)")?;
    Ok((port.trim().into(), feature.trim().into()))
}

impl VespaFlags {
    pub fn are_given(&self) -> bool {
        self.schema.is_some()
            || !self.bind.is_empty()
            || self.constants != Constants::Binary
            || self.retrieve.is_some()
            || self.cells != Cells::Float
    }

    pub fn options(&self, name: &str) -> VespaOptions {
        let options = VespaOptions::new(name, self.schema.as_deref().unwrap_or(ANY_NAME))
            .precompute(self.precompute)
            .json_constants(self.constants == Constants::Json)
            .bfloat16_cells(self.cells == Cells::Bfloat16);
        let options = self.retrieve.iter().fold(options, VespaOptions::retrieve);
        self.bind.iter().fold(options, |options, (port, feature)| options.bind(port, feature))
    }
}
