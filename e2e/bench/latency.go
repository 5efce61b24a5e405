package main

import (
	"bytes"
	"context"
	"net"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
)

// startLatencyProxy starts a TCP proxy to the API server, and points the measured tool's kubeconfig at it. The proxy delays
// each direction by half of r.apiLatency.
func (r *trialRunner) startLatencyProxy(context.Context) error {
	config, err := clientcmd.LoadFromFile(r.kubeconfig)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	r.cleanups = append(r.cleanups, func() { listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", strings.TrimPrefix(r.cluster.Config.Host, "https://"))
			if err != nil {
				client.Close()
				continue
			}
			go copyWithDelay(client, server, r.apiLatency/2)
			go copyWithDelay(server, client, r.apiLatency/2)
		}
	}()
	for _, clusterConfig := range config.Clusters {
		clusterConfig.Server = "https://" + listener.Addr().String()
	}
	return clientcmd.WriteToFile(*config, r.kubeconfig)
}

// copyWithDelay copies from source to destination, and delays each chunk by delay. It keeps reading while it waits,
// so it adds latency without limiting throughput.
func copyWithDelay(source, destination net.Conn, delay time.Duration) {
	type chunk struct {
		data     []byte
		sendTime time.Time
	}
	const maxPendingChunks, maxChunkBytes = 4096, 64 << 10
	pendingChunks := make(chan chunk, maxPendingChunks)
	go func() {
		defer close(pendingChunks)
		buffer := make([]byte, maxChunkBytes)
		for {
			byteCount, err := source.Read(buffer)
			if err != nil {
				return
			}
			pendingChunks <- chunk{bytes.Clone(buffer[:byteCount]), time.Now().Add(delay)}
		}
	}()
	defer destination.Close()
	for pending := range pendingChunks {
		time.Sleep(time.Until(pending.sendTime))
		// The copy in the opposite direction detects a closed connection.
		_, _ = destination.Write(pending.data)
	}
}
