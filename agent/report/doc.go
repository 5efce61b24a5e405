// Package report defines the typed events from which all of the agent's output is derived.
//
// The controllers call a [Reporter], which redacts each result once and delivers it as an [Event] to the sinks:
//
//   - status writes the Sync and Release objects,
//   - kubeevents creates Kubernetes events,
//   - logging writes log lines,
//   - metrics updates the Prometheus metrics,
//   - forge posts commit statuses.
//
// The status sink has the previous state, including the state from before a restart. It therefore detects the
// transitions, such as [ReleaseFailed], and delivers those events to the other sinks.
//
// A sink never performs I/O while it handles an event. It queues the work for a goroutine of its own, so a slow sink
// delays neither the controllers nor another sink.
package report
