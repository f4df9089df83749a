import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A member of a group, on a thread of its own. */
final class BackgroundConsumer {
    private final FutureTask<List<List<Object>>> task;
    private volatile int wanted = Integer.MAX_VALUE;
    private volatile int consumed;

    BackgroundConsumer(Arguments it) {
        task = new FutureTask<>(() -> consume(it));
        new Thread(task).start();
    }

    List<List<Object>> finish(int count) throws InterruptedException, ExecutionException {
        wanted = count;
        return task.get();
    }

    int consumed() {
        return consumed;
    }

    private List<List<Object>> consume(Arguments it) {
        var own = Map.of("group.id", it.group(), "group.protocol", it.protocol(), "auto.offset.reset", "earliest");
        var rows = new ArrayList<List<Object>>();
        var places = new HashSet<List<Number>>();
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(it.properties(own), text, text)) {
            consumer.subscribe(List.of(it.topic()));
            while (places.size() < wanted) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    var headers = Arrays.stream(record.headers().toArray())
                            .map(header -> List.of(header.key(), new String(header.value(), UTF_8)))
                            .toList();
                    rows.add(List.of(record.partition(), record.offset(), record.key(), record.value(), headers));
                    places.add(List.of(record.partition(), record.offset()));
                    consumed = places.size();
                }
            }
            consumer.commitSync();
        }
        return rows;
    }
}
