import java.util.List;
import kafka.javaapi.producer.Producer;
import kafka.producer.KeyedMessage;
import kafka.producer.ProducerConfig;

/** The first producer, which sends synchronously and is not told offsets. */
@SuppressWarnings("deprecation")
final class ScalaProducer {
    public static void main(String[] args) throws InterruptedException {
        Driver driver = new Driver(args);
        var producer = new Producer<byte[], byte[]>(new ProducerConfig(driver.properties));
        String topic = driver.topics.get(0);
        Driver.say("ready");
        for (List<Driver.Outgoing> batch; (batch = driver.nextBatch()) != null; ) {
            Exception failure = null;
            try {
                // The partitioner hashes the third argument, and an Integer is its own hash.
                producer.send(batch.stream().map(r -> new KeyedMessage<>(topic, r.key(), r.partition(), r.value())).toList());
            } catch (kafka.common.FailedToSendMessageException error) {
                failure = error;
            }
            for (Driver.Outgoing record : batch) {
                Driver.sent(record, -1, failure);
            }
        }
        producer.close();
    }
}
