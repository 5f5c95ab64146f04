import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Three transactions, of which the second is aborted. */
final class JavaTransactions {
    public static void main(String[] args) {
        Driver driver = new Driver(args);
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(driver.properties, text, text)) {
            producer.initTransactions();
            for (int number = 0; number < 3; number++) {
                producer.beginTransaction();
                producer.send(new ProducerRecord<>(driver.topics.get(0), Integer.toString(number)));
                producer.flush();
                if (number == 1) {
                    producer.abortTransaction();
                } else {
                    producer.commitTransaction();
                }
            }
        }
    }
}
