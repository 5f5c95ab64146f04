// Usage: driver sarama|franz-go|kafka-go, then as in ../README.md.
//
// These are consumers that always commit by themselves. They take the properties brokers, group and strategy.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
)

type settings struct {
	brokers, topics []string
	group, strategy string
}

var libraries = map[string]func(context.Context, settings) error{
	"sarama":   withSarama,
	"franz-go": withFranzGo,
	"kafka-go": withKafkaGo,
}

func main() {
	properties := map[string]string{}
	for _, property := range os.Args[4:] {
		name, value, _ := strings.Cut(property, "=")
		properties[name] = value
	}
	running, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	fmt.Println("ready")
	err := libraries[os.Args[1]](running, settings{
		brokers:  strings.Split(properties["brokers"], ","),
		topics:   strings.Split(os.Args[2], ","),
		group:    properties["group"],
		strategy: properties["strategy"],
	})
	if err != nil {
		log.Fatal(err)
	}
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
