import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.Map;

/** Takes the library, an ONNX file and an Example in base64. Prints its score, and the error for an empty Example. */
public class Score {
    public static void main(String[] arguments) throws OrtException {
        OrtEnvironment environment = OrtEnvironment.getEnvironment();
        try (OrtSession.SessionOptions options = new OrtSession.SessionOptions()) {
            options.registerCustomOpLibrary(arguments[0]);
            try (OrtSession session = environment.createSession(arguments[1], options)) {
                String example = new String(Base64.getDecoder().decode(arguments[2]), StandardCharsets.UTF_8);
                System.out.println(score(environment, session, example));
                try {
                    score(environment, session, "");
                } catch (OrtException error) {
                    System.out.println(error.getMessage());
                }
            }
        }
    }

    static float score(OrtEnvironment environment, OrtSession session, String example) throws OrtException {
        try (OnnxTensor examples = OnnxTensor.createTensor(environment, new String[] {example});
                OrtSession.Result result = session.run(Map.of("examples", examples))) {
            return ((float[][]) result.get(0).getValue())[0][0];
        }
    }
}
