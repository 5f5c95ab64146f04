import java.lang.reflect.Method;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** KafkaConsumer in a group, from 0.10 on. */
final class JavaConsumer {
    public static void main(String[] args) {
        Driver driver = new Driver(args);
        var bytes = new ByteArrayDeserializer();
        var consumer = new KafkaConsumer<>(driver.properties, bytes, bytes);
        boolean cooperative = driver.properties.getProperty("partition.assignment.strategy", "").contains("Cooperative");
        consumer.subscribe(driver.topics, new ConsumerRebalanceListener() {
            @Override
            public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

            /** Automatic commits miss what a cooperative consumer reads while it rebalances. */
            @Override
            public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                if (cooperative) {
                    consumer.commitSync();
                }
            }
        });
        driver.consume(() -> step(driver, consumer), consumer::commitSync);
        consumer.close();
    }

    private static void step(Driver driver, KafkaConsumer<byte[], byte[]> consumer) {
        ConsumerRecords<?, ?> records = poll(consumer);
        driver.assigned(consumer.assignment().stream().map(p -> p.topic() + ":" + p.partition()).toList());
        Map<TopicPartition, Long> unreported = new HashMap<>();
        for (ConsumerRecord<?, ?> r : records) {
            if (driver.wantsMore()) {
                driver.record(r.topic(), r.partition(), r.offset(), (byte[]) r.key(), (byte[]) r.value());
            } else {
                unreported.putIfAbsent(new TopicPartition(r.topic(), r.partition()), r.offset());
            }
        }
        unreported.forEach(consumer::seek);
        if (!driver.wantsMore()) {
            consumer.pause(consumer.assignment());
        }
    }

    /** No one form of poll is in every release. */
    private static ConsumerRecords<?, ?> poll(KafkaConsumer<?, ?> consumer) {
        try {
            for (Method method : KafkaConsumer.class.getMethods()) {
                if (method.getName().equals("poll") && method.getParameterTypes()[0] == Duration.class) {
                    return (ConsumerRecords<?, ?>) method.invoke(consumer, Duration.ofMillis(50));
                }
            }
            return (ConsumerRecords<?, ?>) KafkaConsumer.class.getMethod("poll", long.class).invoke(consumer, 50L);
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException(error);
        }
    }
}
