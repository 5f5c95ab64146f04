// Usage: driver sarama|sarama-1.30|franz-go|kafka-go|producer, then as in ../README.md.
//
// These are consumers that always commit by themselves, and Sarama 1.30's producer. They take the properties
// brokers, group and strategy. With transactional.id, franz-go runs three transactions.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"
)

type settings struct {
	brokers, topics []string
	group, strategy string
}

var libraries = map[string]func(context.Context, settings) error{
	"sarama":      withSarama,
	"sarama-1.30": withOldSarama,
	"franz-go":    withFranzGo,
	"kafka-go":    withKafkaGo,
}

func main() {
	properties := map[string]string{}
	for _, property := range os.Args[4:] {
		name, value, _ := strings.Cut(property, "=")
		properties[name] = value
	}
	with := settings{
		brokers:  strings.Split(properties["brokers"], ","),
		topics:   strings.Split(os.Args[2], ","),
		group:    properties["group"],
		strategy: properties["strategy"],
	}
	fmt.Println("ready")
	if id := properties["transactional.id"]; id != "" {
		if err := transactWithFranzGo(id, with); err != nil {
			log.Fatal(err)
		}
		return
	}
	if err := run(os.Args[1], with); err != nil {
		log.Fatal(err)
	}
}

func run(library string, with settings) error {
	if library == "producer" {
		return produceWithOldSarama(with)
	}
	running, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	return libraries[library](running, with)
}

// Sarama's Consume returns at each rebalance.
func keepConsuming(running context.Context, group io.Closer, consume func() error) error {
	for running.Err() == nil {
		if err := consume(); err != nil {
			log.Print(err)
			time.Sleep(200 * time.Millisecond)
		}
	}
	return group.Close()
}

func report(topic string, partition int, offset int64, key, value []byte) {
	fmt.Printf("record %s %d %d %s %s\n", topic, partition, offset, word(key), word(value))
}

func word(data []byte) string {
	if data == nil {
		return "-"
	}
	return fmt.Sprintf("x%x", data)
}
