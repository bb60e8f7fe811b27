// When a file named "go" appears, 400 threads each write an event every 100 ms, ten times. Then it prints "done".
using System.Diagnostics.Tracing;

using var log = new Log();
Console.WriteLine("ready");
while (!File.Exists("go")) Thread.Sleep(10);
List<Thread> threads = Enumerable.Range(0, 400).Select(_ => new Thread(Write)).ToList();
threads.ForEach(thread => thread.Start());
threads.ForEach(thread => thread.Join());
Console.WriteLine("done");
Thread.Sleep(Timeout.Infinite);

void Write()
{
    for (int round = 0; round < 10; round++)
    {
        log.Tick(round);
        Thread.Sleep(100);
    }
}

[EventSource(Name = "ManyWriters")]
sealed class Log : EventSource
{
    [Event(1)]
    public void Tick(int round) => WriteEvent(1, round);
}
