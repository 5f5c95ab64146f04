import java.util.List;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** KafkaProducer, from 0.8.2 on. */
final class JavaProducer {
    public static void main(String[] args) throws InterruptedException {
        Driver driver = new Driver(args);
        var bytes = new ByteArraySerializer();
        var producer = new KafkaProducer<>(driver.properties, bytes, bytes);
        Driver.say("ready");
        for (List<Driver.Outgoing> batch; (batch = driver.nextBatch()) != null; ) {
            for (Driver.Outgoing record : batch) {
                producer.send(
                    new ProducerRecord<>(driver.topics.get(0), record.partition(), record.key(), record.value()),
                    (stored, error) -> Driver.sent(record, error == null ? stored.offset() : -1, error));
            }
        }
        producer.close();
    }
}
