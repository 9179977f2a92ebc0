import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;

/** Keeps the Driver of `tfport verify`, which answers once and exits, alive for a request on each line. */
public class Server {
    private static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] arguments) throws Exception {
        var create = Driver.class.getDeclaredConstructor(File.class, File.class);
        var evaluate = Driver.class.getDeclaredMethod("evaluateAll", JsonNode.class);
        create.setAccessible(true);
        evaluate.setAccessible(true);
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var answers = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        for (String line = requests.readLine(); line != null; line = requests.readLine()) {
            JsonNode request = JSON.readTree(line);
            File root = new File(request.get("package").asText());
            ObjectNode answer = JSON.createObjectNode();
            try {
                Driver driver = create.newInstance(root, root.getParentFile());
                answer.set("results", (JsonNode) evaluate.invoke(driver, request.get("jobs")));
            } catch (InvocationTargetException failure) {
                Throwable cause = failure;
                while (cause.getCause() != null) cause = cause.getCause();
                answer.put("error", cause.toString());
            }
            answers.println(answer);
        }
        // Vespa leaves threads running.
        System.exit(0);
    }
}
