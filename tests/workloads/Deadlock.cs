// Two threads each hold the lock that the other wants. Six more sleep on one stack, and the main thread spins.
using System.Runtime.CompilerServices;

var bothHoldOne = new Barrier(2);
Thread[] pair = [new(() => Bank.Debit(bothHoldOne)) { Name = "debit" }, new(() => Bank.Credit(bothHoldOne)) { Name = "credit" }];
foreach (Thread thread in pair) thread.Start();
for (int i = 0; i < 6; i++) new Thread(Bank.Doze).Start();
while (bothHoldOne.CurrentPhaseNumber == 0 || pair.Any(thread => thread.ThreadState != ThreadState.WaitSleepJoin)) Thread.Sleep(10);
Thread.Sleep(200);
Console.WriteLine("ready");
Bank.Audit();

static class Bank
{
    static readonly object Accounts = new(), Ledger = new();

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Debit(Barrier barrier)
    {
        lock (Accounts) { barrier.SignalAndWait(); lock (Ledger) { } }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Credit(Barrier barrier)
    {
        lock (Ledger) { barrier.SignalAndWait(); lock (Accounts) { } }
    }

    public static void Doze() => Thread.Sleep(Timeout.Infinite);

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Audit()
    {
        while (true) { }
    }
}
