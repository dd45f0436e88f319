package plugin

import "google.golang.org/grpc"

// RegisterService adds another gRPC service, such as health, behind the same TLS
// and token. It makes the server a [grpc.ServiceRegistrar], and must precede
// [Server.Serve].
func (s *Server) RegisterService(desc *grpc.ServiceDesc, implementation any) {
	s.grpc.RegisterService(desc, implementation)
}
