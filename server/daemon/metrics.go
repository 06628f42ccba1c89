package daemon

import (
	"net"

	"go.uber.org/zap"

	"rcuda/server/metrics"
)

func (o *options) checkMetrics() (err error) {
	if o.metrics != "" {
		_, _, err = metrics.Split(o.metrics)
	}
	return err
}

// listenForMetrics returns nil unless --metrics was given.
func (o *options) listenForMetrics(log *zap.Logger) (net.Listener, error) {
	if o.metrics == "" {
		return nil, nil
	}
	listener, err := metrics.Listen(o.metrics)
	if err != nil {
		return nil, err
	}
	log.Info("serving metrics", zap.String("url", "http://"+listener.Addr().String()+"/metrics"))
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		log.Warn("anyone who can reach the metrics port can read tenants' names and what they use")
	}
	return listener, nil
}
