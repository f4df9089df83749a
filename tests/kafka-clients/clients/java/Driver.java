import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.Collections;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.producer.KafkaProducer;

/** The driver of Kafka's Java client. driver.py describes its input and output. */
final class Driver {
    record Request(Object endpoint, String name, Arguments arguments) {}

    private OpenProducer producer;
    private BackgroundConsumer consumer;
    private RunningStream stream;

    public static void main(String[] words) throws IOException {
        var json = new ObjectMapper();
        var requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var replies = new PrintStream(System.out, true, UTF_8);
        System.setOut(System.err);
        var driver = new Driver();
        for (String line; (line = requests.readLine()) != null; ) {
            Map<String, Object> reply;
            try {
                Request request = json.readValue(line, Request.class);
                reply = Collections.singletonMap("result", driver.call(request.name(), request.arguments()));
            } catch (Exception error) {
                reply = Map.of("error", withCauses(error));
            }
            replies.println(json.writeValueAsString(reply));
        }
        Runtime.getRuntime().halt(0);
    }

    private static String withCauses(Throwable error) {
        return error + (error.getCause() == null ? "" : "\ncaused by " + withCauses(error.getCause()));
    }

    private Object call(String name, Arguments it) throws Exception {
        switch (name) {
            case "version" -> {
                return version();
            }
            case "openProducer" -> producer = new OpenProducer(it);
            case "send" -> producer.send(it.topic(), it.records());
            case "flush" -> {
                return producer.flush();
            }
            case "closeProducer" -> producer.close();
            case "startTransactions" -> OpenProducer.startTransactions(it);
            case "startConsuming" -> consumer = new BackgroundConsumer(it);
            case "consumed" -> {
                return consumer.consumed();
            }
            case "finishConsuming" -> {
                return consumer.finish(it.count());
            }
            case "startStream" -> stream = new RunningStream(WordStream.topology(it), it);
            case "startWordCount" -> stream = new RunningStream(WordCount.topology(it), it);
            case "wordCounts" -> {
                return stream.contents(WordCount.STORE);
            }
            case "checkStream" -> stream.check();
            case "stopStream" -> stream.stop();
            case "tool" -> {
                return Tool.run(it.tool(), it.words(), it.input());
            }
            default -> {
                return AdminCalls.call(name, it);
            }
        }
        return null;
    }

    private static String version() throws IOException {
        var properties = new Properties();
        try (var file = KafkaProducer.class.getResourceAsStream("/kafka/kafka-version.properties")) {
            properties.load(file);
        }
        return properties.getProperty("version");
    }
}
