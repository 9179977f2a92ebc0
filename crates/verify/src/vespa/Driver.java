import ai.vespa.modelintegration.evaluator.OnnxRuntime;
import ai.vespa.models.evaluation.FunctionEvaluator;
import ai.vespa.models.evaluation.Model;
import ai.vespa.models.evaluation.RankProfilesConfigImporter;
import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.yahoo.config.FileReference;
import com.yahoo.config.model.api.ValidationParameters;
import com.yahoo.config.model.application.provider.FilesApplicationPackage;
import com.yahoo.config.model.application.provider.MockFileRegistry;
import com.yahoo.config.model.deploy.DeployState;
import com.yahoo.config.model.deploy.TestProperties;
import com.yahoo.document.DocumentTypeManager;
import com.yahoo.document.DocumentUpdate;
import com.yahoo.document.config.DocumentmanagerConfig;
import com.yahoo.document.json.JsonReader;
import com.yahoo.filedistribution.fileacquirer.FileAcquirer;
import com.yahoo.schema.derived.DerivedConfiguration;
import com.yahoo.schema.derived.RankProfileList;
import com.yahoo.schema.derived.SchemaInfo;
import com.yahoo.tensor.Tensor;
import com.yahoo.vespa.config.search.RankProfilesConfig;
import com.yahoo.vespa.config.search.core.OnnxModelsConfig;
import com.yahoo.vespa.config.search.core.RankingConstantsConfig;
import com.yahoo.vespa.config.search.core.RankingExpressionsConfig;
import com.yahoo.vespa.model.VespaModel;
import com.yahoo.vespa.model.application.validation.Validation;
import java.io.ByteArrayInputStream;
import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.file.Files;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import net.jpountz.lz4.LZ4FrameOutputStream;

/** Answers the JSON request in the file of its first argument, into the file of its second. mod.rs has the keys. */
public class Driver {
    private static final ObjectMapper JSON = new ObjectMapper();

    private final File root;
    private final File scratch;
    private final DeployState state;

    private Driver(File root, File scratch) {
        this.root = root;
        this.scratch = scratch;
        var application = FilesApplicationPackage.fromDir(root, Map.of());
        application.validateFileExtensions();
        state = new DeployState.Builder().applicationPackage(application).fileRegistry(new Registry())
                .properties(new TestProperties()).deployLogger((level, message) -> {}).build();
    }

    public static void main(String[] files) throws IOException {
        JsonNode request = JSON.readTree(new File(files[0]));
        ObjectNode answer = JSON.createObjectNode();
        try {
            Driver driver = new Driver(new File(request.get("package").asText()), new File(files[1]).getParentFile());
            answer.set("results", request.has("jobs") ? driver.evaluateAll(request.get("jobs")) : driver.deploy(request));
        } catch (Exception | LinkageError | VirtualMachineError failure) {
            ArrayNode causes = answer.putArray("error");
            for (Throwable cause = failure; cause != null; cause = cause.getCause()) causes.add(cause.toString());
        }
        JSON.writeValue(new File(files[1]), answer);
        // Vespa leaves threads running.
        System.exit(0);
    }

    /** Validates the package as a config server does, and gives the values that each update assigns. */
    private JsonNode deploy(JsonNode request) throws Exception {
        VespaModel model = new VespaModel(state);
        new Validation().validate(model, new ValidationParameters(), state);
        var types = new DocumentTypeManager(model.getConfig(DocumentmanagerConfig.class, ""));
        var reader = new JsonReader(types, new ByteArrayInputStream(JSON.writeValueAsBytes(request.get("updates"))), new JsonFactory());
        ArrayNode documents = JSON.createArrayNode();
        for (var operation = reader.next(); operation != null; operation = reader.next()) {
            ObjectNode fields = documents.addObject();
            for (var update : ((DocumentUpdate) operation).fieldUpdates()) {
                fields.put(update.getField().getName(), update.getValueUpdate(0).getValue().toString());
            }
        }
        return documents;
    }

    private JsonNode evaluateAll(JsonNode jobs) {
        RankProfileList list = new DerivedConfiguration(state, state.getSchemas().get(0), SchemaInfo.IndexMode.INDEX).getRankProfileList();
        ArrayNode results = JSON.createArrayNode();
        for (JsonNode job : jobs) {
            String profile = job.get("profile").asText();
            try {
                results.add(evaluate(load(list, profile, jobs.size() > 1), job));
            } catch (RuntimeException failure) {
                throw jobs.size() == 1 ? failure : new IllegalArgumentException("in " + profile, failure);
            }
        }
        return results;
    }

    /** For each function, its value for each example. */
    private JsonNode evaluate(Model model, JsonNode request) {
        ArrayNode results = JSON.createArrayNode();
        for (JsonNode function : request.get("functions")) {
            ArrayNode values = results.addArray();
            for (JsonNode example : request.get("examples")) {
                FunctionEvaluator evaluator = model.evaluatorOf(function.asText());
                for (String feature : evaluator.function().arguments()) {
                    if (example.has(feature)) evaluator.bind(feature, Tensor.from(example.get(feature).asText()));
                }
                ArrayNode cells = values.addArray();
                evaluator.evaluate().cellIterator().forEachRemaining(cell -> {
                    ObjectNode written = cells.addObject().put("value", cell.getValue().toString());
                    ArrayNode address = written.putArray("address");
                    for (int i = 0; i < cell.getKey().size(); i++) address.add(Long.parseLong(cell.getKey().label(i)));
                });
            }
        }
        return results;
    }

    /** The profile as the config model reprints it for the backend. Among many, each loads only its own files. */
    private Model load(RankProfileList list, String name, boolean isAmongMany) {
        var constants = list.getConstantsConfig().stream().filter(one -> !isAmongMany || one.build().name().startsWith(name + "_")).toList();
        var chosen = list.getRankProfilesConfig().stream().filter(profile -> profile.build().name().equals(name)).toList();
        var models = list.getOnnxConfig().stream().filter(one -> !isAmongMany || one.build().name().startsWith(name + "_")).toList();
        OnnxRuntime onnx = models.isEmpty() ? null : OnnxRuntime.testInstance();
        return new RankProfilesConfigImporter(new Acquirer(), onnx).importFrom(
                new RankProfilesConfig(new RankProfilesConfig.Builder().rankprofile(chosen)),
                new RankingConstantsConfig(new RankingConstantsConfig.Builder().constant(constants)),
                new RankingExpressionsConfig(new RankingExpressionsConfig.Builder().expression(list.getExpressionsConfig())),
                new OnnxModelsConfig(new OnnxModelsConfig.Builder().model(models))).get(name);
    }

    /** Keeps the files into which the config model moves long expressions. */
    private class Registry extends MockFileRegistry {
        @Override
        public FileReference addBlob(String name, ByteBuffer content) {
            try {
                File file = File.createTempFile("blob", "." + new File(name).getName(), scratch);
                OutputStream plain = Files.newOutputStream(file.toPath());
                try (var channel = Channels.newChannel(name.endsWith(".lz4") ? new LZ4FrameOutputStream(plain) : plain)) {
                    channel.write(content.duplicate());
                }
                return new FileReference(file.getPath());
            } catch (IOException failure) {
                throw new UncheckedIOException(failure);
            }
        }
    }

    private class Acquirer implements FileAcquirer {
        @Override
        public File waitFor(FileReference reference, long timeout, TimeUnit unit) {
            return root.toPath().resolve(reference.value()).toFile();
        }

        @Override
        public void shutdown() {}
    }
}
