package report

// Sink consumes events.
type Sink interface {
	// Handle may be called concurrently. It must not block or perform I/O, and it ignores unknown event types.
	Handle(Event)
}

// SinkFunc adapts a function to the Sink interface.
type SinkFunc func(Event)

// Handle calls f.
func (f SinkFunc) Handle(event Event) { f(event) }

// Sinks delivers each event to several sinks, in order.
type Sinks []Sink

// Handle implements Sink.
func (s Sinks) Handle(event Event) {
	for _, sink := range s {
		sink.Handle(event)
	}
}

// queueCapacity is large enough for the events of a drift correction of several thousand objects.
const queueCapacity = 4096

// Queue passes work from a sink's Handle method to the goroutine that performs the sink's I/O.
type Queue[T any] chan T

// NewQueue returns an empty Queue.
func NewQueue[T any]() Queue[T] { return make(Queue[T], queueCapacity) }

// Add never blocks. It drops item if the queue is full.
func (q Queue[T]) Add(item T) {
	select {
	case q <- item:
	default:
	}
}
