import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringSerializer;

/** A producer, and the records that it has taken since the last flush. */
final class OpenProducer {
    private final KafkaProducer<String, String> producer;
    private final List<Future<RecordMetadata>> sent = new ArrayList<>();

    OpenProducer(Arguments it) {
        var own = new HashMap<String, String>();
        if (it.codec() != null) {
            own.put("compression.type", it.codec());
        }
        if (it.idempotent()) {
            own.put("enable.idempotence", "true");
        }
        producer = create(it, own);
    }

    private static KafkaProducer<String, String> create(Arguments it, Map<String, String> own) {
        return new KafkaProducer<>(it.properties(own), new StringSerializer(), new StringSerializer());
    }

    static void startTransactions(Arguments it) {
        try (var producer = create(it, Map.of("transactional.id", "once"))) {
            producer.initTransactions();
        }
    }

    void send(String topic, List<Arguments.Text> records) {
        for (var text : records) {
            var record = new ProducerRecord<>(topic, text.key(), text.value());
            text.headers().forEach(header -> record.headers().add(header.get(0), header.get(1).getBytes(UTF_8)));
            sent.add(producer.send(record));
        }
    }

    List<List<Number>> flush() throws InterruptedException, ExecutionException {
        var places = new ArrayList<List<Number>>();
        for (var future : sent) {
            places.add(List.of(future.get().partition(), future.get().offset()));
        }
        sent.clear();
        return places;
    }

    void close() {
        producer.close();
    }
}
